"""Continues a text with GPT-2, with int8 weights and a key-value cache. One traced program takes the prompt and then
each new token.

    pip install tokenizers
    hf download distilbert/distilgpt2 model.safetensors config.json tokenizer.json --local-dir distilgpt2
    python generate_text.py distilgpt2 "The nodes of Ranvier are"
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import ranvier as rv

# Each run of this many weights has a scale of its own, which keeps GPT-2's few large weights from blunting the rest.
GROUP_SIZE = 64


class Gpt2:
    """Ordinary op calls, which work with or without tracing."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        if self.config.get("model_type") != "gpt2":
            raise ValueError(f"{folder} does not hold a GPT-2")
        tensors = rv.safetensors.load(folder / "model.safetensors").tensors
        self.weights = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
        self.quantized = {"wte": rv.quantize_weight(self.weights.pop("wte.weight"), group_size=GROUP_SIZE)[:2]}
        for layer in range(self.config["n_layer"]):
            for part in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"):
                matrix = self.weights.pop(f"h.{layer}.{part}.weight").T.to("contiguous")  # GPT-2 stores [in, out].
                self.quantized[f"h.{layer}.{part}"] = rv.quantize_weight(matrix, group_size=GROUP_SIZE)[:2]

        # A program keeps the tensors that the traced function writes, and so carries these from one run to the next.
        heads = self.config["n_head"]
        shape = (1, heads, self.config["n_positions"], self.config["n_embd"] // heads)
        self.caches = [(rv.zeros(shape), rv.zeros(shape)) for _ in range(self.config["n_layer"])]
        self.length = rv.zeros(1, "i64")

    def __call__(self, tokens: rv.Tensor) -> rv.Tensor:
        """Appends tokens to those that it has seen, and returns the logits of the one after them."""
        count = tokens.shape[0]
        rows, scales = (rv.index_select(part, tokens) for part in self.quantized["wte"])
        positions = rv.slice(self.weights["wpe.weight"], self.length, stops=count)
        x = rv.dequantize_weight(rows, scales, group_size=GROUP_SIZE) + positions
        new_length = self.length + count
        for layer in range(self.config["n_layer"]):
            x = x + self.attend(self.norm(x, f"h.{layer}.ln_1"), layer, new_length)
            hidden = rv.gelu(self.dense(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"), approximate="tanh")
            x = x + self.dense(hidden, f"h.{layer}.mlp.c_proj")
        self.length[...] = new_length
        return self.dense(self.norm(x[-1], "ln_f"), "wte")

    def attend(self, x: rv.Tensor, layer: int, new_length: rv.Tensor) -> rv.Tensor:
        count, width = x.shape
        heads = self.config["n_head"]
        parts = self.dense(x, f"h.{layer}.attn.c_attn").reshape(1, count, 3, heads, width // heads)
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        keys, values = self.caches[layer]
        rv.slice_assign(keys, key, self.length, axes=2)
        rv.slice_assign(values, value, self.length, axes=2)
        mixed, _ = rv.attention(query, keys, values, key_lengths=new_length, causal=True, align_ends=True)
        return self.dense(mixed.transpose(1, 2).reshape(count, width), f"h.{layer}.attn.c_proj")

    def dense(self, x: rv.Tensor, name: str) -> rv.Tensor:
        values, scales = self.quantized[name]
        return rv.weight_only_linear(x, values, scales, bias=self.weights.get(f"{name}.bias"), group_size=GROUP_SIZE)

    def norm(self, x: rv.Tensor, name: str) -> rv.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return rv.layer_norm(x, weight, bias, epsilon=self.config["layer_norm_epsilon"])[0]


def generate(step: rv.Program, prompt: Sequence[int], count: int, temperature: float, seed: int) -> Iterator[int]:
    """Draws each token from the 40 likeliest. At temperature 0, it is the likeliest."""
    random = np.random.default_rng(seed)
    tokens = np.array(prompt, np.int64)
    for _ in range(count):
        logits, choices = (
            result.to("cpu").numpy() for result in rv.top_k(step(rv.asarray(tokens, engine=step.engine)), k=40)
        )
        place = np.argmax(logits + temperature * random.gumbel(size=40))
        tokens = choices[place : place + 1]
        yield int(tokens[0])


def main() -> None:
    from tokenizers import Tokenizer  # The model above needs only NumPy.

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="has model.safetensors, config.json and tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=60, help="the most to add (60)")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest token (0.8)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=["cpu", "opencl", "cuda"], default="cpu", help="where to run")
    arguments = parser.parse_args()

    try:
        stream = rv.Stream.default_for(rv.Engine.of_kind(arguments.engine))
        tokenizer = Tokenizer.from_buffer((arguments.folder / "tokenizer.json").read_bytes())
        with stream:  # New tensors and programs are now this engine's.
            model = Gpt2(arguments.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    config = model.config
    prompt = tokenizer.encode(arguments.prompt).ids or [config["bos_token_id"]]
    if len(prompt) + arguments.tokens > config["n_positions"]:
        parser.error(f"the prompt's {len(prompt)} tokens and --tokens must add up to {config['n_positions']} or less")
    with stream:
        step = rv.trace(model, [rv.Port([None], "i64")]).compile()
    del model  # The program has its own copy of the weights.
    step.engine.release_cached_memory()

    print(arguments.prompt, end="", flush=True)
    unprinted = []
    times = []
    for token in generate(step, prompt, arguments.tokens, arguments.temperature, arguments.seed):
        times.append(time.perf_counter())
        if token == config["eos_token_id"]:
            break
        unprinted.append(token)
        text = tokenizer.decode(unprinted)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # A character may take several tokens.
            print(text, end="", flush=True)
            unprinted.clear()
    print(tokenizer.decode(unprinted))
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
