/* The C interface, in C99. It is stable as a binary interface: no function or number here ever changes, and there is
 * no struct whose size a caller could depend on. Ops and options are addressed by name.
 *
 * Errors. A function that can fail returns a status, and leaves its results untouched unless that is RV_OK. A null
 * pointer is an error, except where a comment allows it and for an array of length 0.
 * Handles. Each one that a function gives out is the caller's to destroy, in any order: whatever still needs the thing
 * behind a handle keeps it alive. Destroying null does nothing. Threads may share a handle that none of them changes.
 * Text. A function with `buffer`, `capacity` and `length` writes as snprintf does, and stores the full length.
 * Callbacks must return normally: no longjmp, no exception. */
#ifndef RANVIER_RANVIER_H
#define RANVIER_RANVIER_H

#include <ranvier/export.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming) */

typedef struct rv_engine rv_engine;
typedef struct rv_engine_options rv_engine_options;
typedef struct rv_stream rv_stream;
typedef struct rv_event rv_event;
typedef struct rv_spec rv_spec;
typedef struct rv_tensor rv_tensor;
typedef struct rv_op rv_op;
typedef struct rv_primitive rv_primitive;
typedef struct rv_primitive_options rv_primitive_options;
typedef struct rv_program rv_program;
typedef struct rv_program_options rv_program_options;
typedef struct rv_run_options rv_run_options;

/* ---- Errors and the version ---- */

/* Later versions may add codes. */
typedef int32_t rv_status;
enum {
  RV_OK = 0,
  RV_INVALID_ARGUMENT = 1, /* A null pointer; a wrong shape, stride, option value or name; outputs that overlap. */
  RV_INVALID_TYPE = 2,     /* A tensor or an option of the wrong type. */
  RV_INVALID_DATA = 3,     /* A wrong value inside a tensor or a file, such as a label out of range. */
  RV_UNSUPPORTED = 4,      /* A valid request that this engine has no kernel for. */
  RV_OUT_OF_MEMORY = 5,    /* An allocation failed, or would pass the engine's limit. */
  RV_INTERNAL = 6,         /* The system refused something, or the library has a bug. */
  RV_CANCELLED = 7         /* The caller stopped a program between two ops. */
};

/* The message of this thread's latest failure, or "". It lasts until the thread's next failure. */
RANVIER_API const char* rv_last_error(void);
/* The version of the library that is loaded, such as "0.1.0". */
RANVIER_API const char* rv_version(void);

/* ---- Engines: a device, with its threads and its memory ---- */

typedef int32_t rv_log_level;
enum { RV_LOG_WARNING = 0, RV_LOG_VERBOSE = 1 };

typedef void (*rv_work_function)(void* work_context, int32_t index);
/* Must call `work(work_context, i)` once for each i below `count`, on any threads and in any order, and return when
 * all have returned. The calls never wait for each other. */
typedef void (*rv_executor_function)(void* context, int32_t count, rv_work_function work, void* work_context);
/* Returns null if there is no memory. */
typedef void* (*rv_allocate_function)(void* context, size_t bytes, size_t alignment);
typedef void (*rv_deallocate_function)(void* context, void* memory, size_t bytes);
/* Receives a line without its newline, from whichever thread runs the work. */
typedef void (*rv_log_function)(void* context, rv_log_level level, const char* line);

RANVIER_API rv_status rv_engine_options_create(rv_engine_options** options);
RANVIER_API void rv_engine_options_destroy(rv_engine_options* options);
/* "memory_limit" (in bytes) or "verbose" (0 or 1). For the CPU, "threads" or "strict" (0 or 1). For a GPU, "device",
 * "tf32" or "libraries" (0 or 1). An engine ignores the options and hooks of other kinds. */
RANVIER_API rv_status rv_engine_options_set_integer(rv_engine_options* options, const char* name, int64_t value);
/* "max_isa" for the CPU, or "cache_folder" for a GPU. */
RANVIER_API rv_status rv_engine_options_set_string(rv_engine_options* options, const char* name, const char* value);
/* For a GPU: the caller's in-order cl_command_queue or CUstream, to be the default stream and to choose the device. */
RANVIER_API rv_status rv_engine_options_set_queue(rv_engine_options* options, void* queue);
/* A hook's context may be null. It must outlive the engine and everything made on it. A GPU has only the log. */
RANVIER_API rv_status rv_engine_options_set_executor(rv_engine_options* options, rv_executor_function executor,
                                                     void* context);
RANVIER_API rv_status rv_engine_options_set_allocator(rv_engine_options* options, rv_allocate_function allocate,
                                                      rv_deallocate_function deallocate, void* context);
RANVIER_API rv_status rv_engine_options_set_log(rv_engine_options* options, rv_log_function log, void* context);

/* A new engine of the kind "cpu", "opencl" or "cuda". `options` may be null. Without a driver or a device, the status
 * is RV_UNSUPPORTED. */
RANVIER_API rv_status rv_engine_create(const char* kind, const rv_engine_options* options, rv_engine** engine);
/* A handle to the process's default CPU engine. */
RANVIER_API rv_status rv_engine_default(rv_engine** engine);
RANVIER_API void rv_engine_destroy(rv_engine* engine);
/* "threads", or in bytes "memory_in_use", "memory_cached" or "memory_peak". */
RANVIER_API rv_status rv_engine_get_integer(const rv_engine* engine, const char* name, int64_t* value);
/* "kind" or "isa", which for a GPU is its name. The string lasts as long as the library is loaded. */
RANVIER_API rv_status rv_engine_get_string(const rv_engine* engine, const char* name, const char** value);
RANVIER_API rv_status rv_engine_release_cached_memory(const rv_engine* engine);

/* ---- Streams: in-order queues of work ----
 * When queued work fails, the work after it is skipped until a wait has returned the error. */

typedef rv_status (*rv_stream_function)(void* context);

/* A new stream, which runs its work in the background. Destroying it waits for that work. */
RANVIER_API rv_status rv_stream_create(const rv_engine* engine, rv_stream** stream);
/* A handle to the engine's default stream. On the CPU it runs work at once, on the calling thread. */
RANVIER_API rv_status rv_stream_default(const rv_engine* engine, rv_stream** stream);
/* A stream on the caller's in-order cl_command_queue or CUstream, which has the GPU engine's context. */
RANVIER_API rv_status rv_stream_borrow(const rv_engine* engine, void* queue, rv_stream** stream);
RANVIER_API void rv_stream_destroy(rv_stream* stream);
/* Stores the cl_command_queue or CUstream, on which the caller may queue work of its own; on the CPU, null. */
RANVIER_API rv_status rv_stream_native_handle(const rv_stream* stream, void** queue);
/* Runs the caller's function in its turn, unless it is skipped. A status other than RV_OK fails like any work. */
RANVIER_API rv_status rv_stream_submit(const rv_stream* stream, rv_stream_function function, void* context);
/* The point after everything submitted so far. */
RANVIER_API rv_status rv_stream_record(const rv_stream* stream, rv_event** event);
/* Holds back the work submitted from now on until `event` is reached. */
RANVIER_API rv_status rv_stream_wait_for(const rv_stream* stream, const rv_event* event);
RANVIER_API rv_status rv_stream_wait(const rv_stream* stream);

RANVIER_API void rv_event_destroy(rv_event* event);
RANVIER_API rv_status rv_event_done(const rv_event* event, bool* done);
RANVIER_API rv_status rv_event_wait(const rv_event* event);

/* ---- Tensors, and specs: tensors without data ----
 * Dimensions are listed as N, C, then spatial. Strides count elements, and null strides mean contiguous. */

typedef int32_t rv_dtype;
enum { RV_F32 = 1, RV_F64, RV_F16, RV_BF16, RV_I8, RV_U8, RV_I16, RV_I32, RV_I64, RV_BOOLEAN };
/* A size that is not known yet, for `rv_primitive_output_specs` and in a program's inputs and outputs. */
enum { RV_OPEN_DIM = -1 };
enum { RV_TENSOR_READ_ONLY = 1 };

typedef void (*rv_release_function)(void* context);

/* Stores the `rank` strides of a tensor without gaps that has C innermost. */
RANVIER_API rv_status rv_channels_last_strides(size_t rank, const int64_t* shape, int64_t* strides);

RANVIER_API rv_status rv_spec_create(rv_dtype dtype, size_t rank, const int64_t* shape, const int64_t* strides,
                                     rv_spec** spec);
RANVIER_API void rv_spec_destroy(rv_spec* spec);
/* Any result may be null. The arrays last as long as the handle; `*strides` is null if the spec has none. */
RANVIER_API rv_status rv_spec_describe(const rv_spec* spec, rv_dtype* dtype, size_t* rank, const int64_t** shape,
                                       const int64_t** strides);

/* New memory of the engine's, not initialised. */
RANVIER_API rv_status rv_tensor_create(const rv_engine* engine, rv_dtype dtype, size_t rank, const int64_t* shape,
                                       const int64_t* strides, rv_tensor** tensor);
/* The caller's memory, without a copy. `data` is the element whose indices are all 0, aligned to its own size. With
 * RV_TENSOR_READ_ONLY in `flags`, it is never written. If this succeeds, `release(context)` is called once, on any
 * thread, when no handle, view or queued work uses the memory any more. If `release` is null, the caller keeps the
 * memory alive until then. On a GPU, `data` is a CUdeviceptr or a cl_mem; for an offset into one, use
 * `rv_tensor_as_strided`. */
RANVIER_API rv_status rv_tensor_borrow(const rv_engine* engine, const void* data, rv_dtype dtype, size_t rank,
                                       const int64_t* shape, const int64_t* strides, uint32_t flags,
                                       rv_release_function release, void* context, rv_tensor** tensor);
/* Any view that stays inside the memory of `tensor`. `offset` counts elements from its first. */
RANVIER_API rv_status rv_tensor_as_strided(const rv_tensor* tensor, size_t rank, const int64_t* shape,
                                           const int64_t* strides, int64_t offset, rv_tensor** view);
/* A new handle to the same memory if the tensor is on that engine, and otherwise to a copy there. */
RANVIER_API rv_status rv_tensor_to(const rv_tensor* tensor, const rv_engine* engine, rv_tensor** result);
RANVIER_API void rv_tensor_destroy(rv_tensor* tensor);
/* Any result may be null. The arrays last as long as the handle. */
RANVIER_API rv_status rv_tensor_describe(const rv_tensor* tensor, rv_dtype* dtype, size_t* rank, const int64_t** shape,
                                         const int64_t** strides, uint32_t* flags);
/* The element whose indices are all 0, once the last op that writes this memory has run. Not on a GPU. */
RANVIER_API rv_status rv_tensor_data(const rv_tensor* tensor, const void** data);
/* The same for writing, which a read-only tensor refuses. */
RANVIER_API rv_status rv_tensor_mutable_data(const rv_tensor* tensor, void** data);
/* Without waiting, where that element is: so many bytes into a cl_mem, or else at an address, with an offset of 0. */
RANVIER_API rv_status rv_tensor_native_memory(const rv_tensor* tensor, void** handle, int64_t* byte_offset);
RANVIER_API rv_status rv_tensor_to_string(const rv_tensor* tensor, char* buffer, size_t capacity, size_t* length);

/* ---- Ops: a name and options ----
 * Strings given out here last as long as the library is loaded. */

typedef int32_t rv_option_type;
enum {
  RV_OPTION_BOOLEAN = 0,
  RV_OPTION_INTEGER,
  RV_OPTION_REAL,
  RV_OPTION_CHOICE,
  RV_OPTION_INTEGERS,
  RV_OPTION_REALS
};
enum {
  /* An input that may be null, a last output that may be lacking, or an option that may be unset. */
  RV_SCHEMA_OPTIONAL = 1,
  /* Any number of tensors. Lists come one after another, and are equally long. Only optional inputs follow them. */
  RV_SCHEMA_LIST = 2,
  /* The op changes this input in place. */
  RV_SCHEMA_MUTATED = 4,
  /* The elements of this input are never read. */
  RV_SCHEMA_SHAPE_ONLY = 8
};

/* The ops, in alphabetical order. An op's index may change between versions. */
RANVIER_API rv_status rv_op_count(size_t* count);
RANVIER_API rv_status rv_op_name(size_t index, const char** name);

/* The op of this name, with its default options. */
RANVIER_API rv_status rv_op_create(const char* name, rv_op** op);
RANVIER_API void rv_op_destroy(rv_op* op);
RANVIER_API rv_status rv_op_to_string(const rv_op* op, char* buffer, size_t capacity, size_t* length);

/* An op's signature. Any result may be null. */
RANVIER_API rv_status rv_op_describe(const rv_op* op, const char** name, const char** doc, size_t* input_count,
                                     size_t* output_count, size_t* option_count);
RANVIER_API rv_status rv_op_describe_input(const rv_op* op, size_t index, const char** name, const char** doc,
                                           uint32_t* flags);
RANVIER_API rv_status rv_op_describe_output(const rv_op* op, size_t index, const char** name, const char** doc,
                                            uint32_t* flags);
RANVIER_API rv_status rv_op_describe_option(const rv_op* op, size_t index, const char** name, const char** doc,
                                            uint32_t* flags, rv_option_type* type, size_t* choice_count);
RANVIER_API rv_status rv_op_describe_choice(const rv_op* op, size_t option_index, size_t index, const char** name);

/* A change never reaches the primitives or the queued work that were made from the op before it. */
RANVIER_API rv_status rv_op_set_boolean(rv_op* op, const char* option, bool value);
/* Also accepted for a real number and for a list of one. */
RANVIER_API rv_status rv_op_set_integer(rv_op* op, const char* option, int64_t value);
RANVIER_API rv_status rv_op_set_real(rv_op* op, const char* option, double value);
RANVIER_API rv_status rv_op_set_choice(rv_op* op, const char* option, const char* value);
RANVIER_API rv_status rv_op_set_integers(rv_op* op, const char* option, const int64_t* values, size_t count);
RANVIER_API rv_status rv_op_set_reals(rv_op* op, const char* option, const double* values, size_t count);
RANVIER_API rv_status rv_op_unset(rv_op* op, const char* option);

RANVIER_API rv_status rv_op_is_set(const rv_op* op, const char* option, bool* is_set);
RANVIER_API rv_status rv_op_get_boolean(const rv_op* op, const char* option, bool* value);
RANVIER_API rv_status rv_op_get_integer(const rv_op* op, const char* option, int64_t* value);
RANVIER_API rv_status rv_op_get_real(const rv_op* op, const char* option, double* value);
RANVIER_API rv_status rv_op_get_choice(const rv_op* op, const char* option, const char** value);
/* These store the first `capacity` values, and how many there are. */
RANVIER_API rv_status rv_op_get_integers(const rv_op* op, const char* option, int64_t* values, size_t capacity,
                                         size_t* count);
RANVIER_API rv_status rv_op_get_reals(const rv_op* op, const char* option, double* values, size_t capacity,
                                      size_t* count);

/* Runs an op once. A null input is an optional one left out. An output that is given is written in place; one that is
 * null is allocated, and its handle is stored there. Outputs past `output_count` are dropped. */
RANVIER_API rv_status rv_call(const rv_stream* stream, const rv_op* op, rv_tensor* const* inputs, size_t input_count,
                              rv_tensor** outputs, size_t output_count);

/* ---- Primitives: an op bound to an engine, for inputs of any size and layout ---- */

RANVIER_API rv_status rv_primitive_options_create(rv_primitive_options** options);
RANVIER_API void rv_primitive_options_destroy(rv_primitive_options* options);
/* Fixes the op's input of this name, which cannot be its first. The primitive copies the values when it is created,
 * and its runs leave the input out. For a list, such as an LSTM's parameters, each call fixes the next tensor. */
RANVIER_API rv_status rv_primitive_options_set_constant(rv_primitive_options* options, const char* input,
                                                        const rv_tensor* tensor);
/* Adds an element-wise op to those applied in turn to the first output. One that takes a second tensor, such as "add",
 * takes it from the end of each run's inputs. */
RANVIER_API rv_status rv_primitive_options_append_epilogue(rv_primitive_options* options, const rv_op* op);
/* Whether the results are added to the outputs, after any epilogue, instead of replacing them. */
RANVIER_API rv_status rv_primitive_options_set_accumulate(rv_primitive_options* options, bool accumulate);

/* `options` may be null. */
RANVIER_API rv_status rv_primitive_create(const rv_engine* engine, const rv_op* op, const rv_primitive_options* options,
                                          rv_primitive** primitive);
RANVIER_API void rv_primitive_destroy(rv_primitive* primitive);
/* Runs on a stream of the primitive's engine, into the caller's outputs. A null input is an optional one left out.
 * `scratch` is a contiguous tensor of at least `rv_primitive_scratch_bytes`, or null for the engine's memory. On shapes
 * that it has just seen, this allocates nothing. */
RANVIER_API rv_status rv_primitive_run(const rv_primitive* primitive, const rv_stream* stream, rv_tensor* const* inputs,
                                       size_t input_count, rv_tensor* const* outputs, size_t output_count,
                                       const rv_tensor* scratch);

/* Stores new specs for the first `capacity` outputs of these inputs, and how many outputs there are. An output that
 * has an open size has no strides. */
RANVIER_API rv_status rv_primitive_output_specs(const rv_primitive* primitive, rv_spec* const* inputs,
                                                size_t input_count, rv_spec** outputs, size_t capacity, size_t* count);
/* These three plan a call without data. Give `outputs` if their strides differ from `rv_primitive_output_specs`. */
RANVIER_API rv_status rv_primitive_scratch_bytes(const rv_primitive* primitive, rv_spec* const* inputs,
                                                 size_t input_count, rv_spec* const* outputs, size_t output_count,
                                                 size_t* bytes);
/* Packs the constants for such a call now, so that its first run is as fast as any other. */
RANVIER_API rv_status rv_primitive_prepare(const rv_primitive* primitive, rv_spec* const* inputs, size_t input_count,
                                           rv_spec* const* outputs, size_t output_count);
/* For people: the kernel chosen, and why the better ones declined. */
RANVIER_API rv_status rv_primitive_explain(const rv_primitive* primitive, rv_spec* const* inputs, size_t input_count,
                                           rv_spec* const* outputs, size_t output_count, char* buffer, size_t capacity,
                                           size_t* length);

/* ---- Programs: a whole model, fused and bound to an engine, for inputs of any size that it allows ----
 * Strings and arrays given out here last as long as the handle. Names are the model's own, and may hold any bytes. */

/* Returns whether to stop. */
typedef bool (*rv_cancel_function)(void* context);

RANVIER_API rv_status rv_program_options_create(rv_program_options** options);
RANVIER_API void rv_program_options_destroy(rv_program_options* options);
/* "conv_algorithm": "automatic", or "direct", which needs less memory for weights. */
RANVIER_API rv_status rv_program_options_set_string(rv_program_options* options, const char* name, const char* value);
/* Switches off the optimisation of this name, or "all". A wrong name fails the load, whose message lists them. */
RANVIER_API rv_status rv_program_options_disable_pass(rv_program_options* options, const char* pass);

/* Reads an ONNX model and compiles it. The files are not needed afterwards. `options` may be null. */
RANVIER_API rv_status rv_program_load_onnx(const rv_engine* engine, const char* path, const rv_program_options* options,
                                           rv_program** program);
/* The same from memory, which is not needed afterwards. `folder` is where external data lies, and may be null. */
RANVIER_API rv_status rv_program_load_onnx_bytes(const rv_engine* engine, const void* bytes, size_t count,
                                                 const char* folder, const rv_program_options* options,
                                                 rv_program** program);
RANVIER_API void rv_program_destroy(rv_program* program);

/* Any result may be null. A size may be RV_OPEN_DIM. `*shape` is null if even the rank is open, and `*dtype` is 0 if an
 * output's type is not known until it is computed. */
RANVIER_API rv_status rv_program_describe(const rv_program* program, size_t* input_count, size_t* output_count);
RANVIER_API rv_status rv_program_describe_input(const rv_program* program, size_t index, const char** name,
                                                rv_dtype* dtype, size_t* rank, const int64_t** shape);
RANVIER_API rv_status rv_program_describe_output(const rv_program* program, size_t index, const char** name,
                                                 rv_dtype* dtype, size_t* rank, const int64_t** shape);
/* What the model says about itself, such as "producer_name", or "custom." and one of its own keys. Stores null if it
 * has no such key. */
RANVIER_API rv_status rv_program_get_metadata(const rv_program* program, const char* key, const char** value);
/* In bytes, "memory_constants" (weights) or "memory_arenas" (room for intermediates and scratch). */
RANVIER_API rv_status rv_program_get_integer(const rv_program* program, const char* name, int64_t* value);
/* Gives back the arenas that no run is using. The next run makes one again. */
RANVIER_API rv_status rv_program_release_memory(const rv_program* program);
/* For people: the fused ops, as lines or in Graphviz's DOT language. */
RANVIER_API rv_status rv_program_to_string(const rv_program* program, char* buffer, size_t capacity, size_t* length);
RANVIER_API rv_status rv_program_to_graphviz(const rv_program* program, char* buffer, size_t capacity, size_t* length);

RANVIER_API rv_status rv_run_options_create(rv_run_options** options);
RANVIER_API void rv_run_options_destroy(rv_run_options* options);
/* `cancelled` is asked before each op, on the thread of the run. If it returns true, the run fails with RV_CANCELLED,
 * and the program can be run again. `context` may be null. */
RANVIER_API rv_status rv_run_options_set_cancel(rv_run_options* options, rv_cancel_function cancelled, void* context);
/* A run on the CPU waits for this stream first. One on a GPU is queued in it, and not in the engine's default one. */
RANVIER_API rv_status rv_run_options_set_stream(rv_run_options* options, const rv_stream* stream);

/* Runs at once, on the calling thread and the engine's. Several threads may run one program. Tensors may have any
 * strides, and `outputs` is as for `rv_call`, except that a run which fails may have written part of those that are
 * given. On a GPU it only queues the work. `options` may be null. */
RANVIER_API rv_status rv_program_run(const rv_program* program, rv_tensor* const* inputs, size_t input_count,
                                     rv_tensor** outputs, size_t output_count, const rv_run_options* options);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
