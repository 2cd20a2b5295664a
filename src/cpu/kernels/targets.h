/* Which of Highway's targets are compiled: one for each `Isa`. The build includes this before every file. */
#ifndef RANVIER_CPU_KERNELS_TARGETS_H
#define RANVIER_CPU_KERNELS_TARGETS_H

/* No kernel uses AES or carry-less multiplication, so no target should demand them. */
#define HWY_DISABLE_PCLMUL_AES

#ifdef RANVIER_ONE_TARGET /* For linting, which need not read each kernel four times. */
#define HWY_DISABLED_TARGETS ~(HWY_SCALAR | HWY_EMU128 | HWY_AVX2)
#else
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS ~(HWY_SCALAR | HWY_EMU128 | HWY_SSE4 | HWY_AVX2 | HWY_AVX3 | HWY_NEON)
#endif

#endif
