"""Converts SmolLM2-135M-Instruct to GGUF, and trains against a real llama-server on loopback."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import gguf
import httpx
import openai
import safetensors.torch
from huggingface_hub import hf_hub_download

from shotpick import Selector
from shotpick.conversations.turns import calling, result
from shotpick_cli.commands.demo import TICKETS
from support.node import calls_from_node
from support.servers import Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def settings(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def add_tokenizer(writer, config):
    tokenizer = settings("tokenizer.json")
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings("tokenizer_config.json")["chat_template"])


def convert(path):
    config, writer = settings("config.json"), gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    weights = safetensors.torch.load_file(hf_hub_download(MODEL, "model.safetensors"))
    for name, tensor in weights.items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates adjacent pairs.
            tensor = tensor.view(count, 2, -1, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
        array = (tensor.half() if tensor.ndim == 2 else tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def wait_until_up(url, server):
    while server.poll() is None:
        try:
            return httpx.get(f"{url}/health", trust_env=False).raise_for_status()
        except httpx.HTTPError:
            time.sleep(0.5)
    sys.exit("llama-server did not start")


def send_served_calls(url):
    """The OpenAI SDK sends a conversation with demonstrated calls, and the server takes it."""
    tools = json.loads(TICKETS.with_name("home_tools.json").read_text())
    selector = Selector.from_examples(TICKETS.with_name("home.jsonl"), tools=tools, pinned=1)
    found = selector.select(messages=[{"role": "user", "content": "lock the back door"}])
    reply = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create(
        model="smollm2", messages=found.messages, tools=found.tools, max_tokens=40, temperature=0
    )
    print(f"For {len(found.messages)} served messages: {reply.choices[0].message}")
    assert reply.usage.prompt_tokens > 100


def call_through_the_gateway(url, folder):
    """OpenAI's SDKs for Python and Node reach the server with only their base URL changed."""
    tools = json.loads(TICKETS.with_name("home_tools.json").read_text())
    Selector.from_examples(TICKETS).save(folder / "tickets")
    options = ["--upstream", url, "--record", "--admin-key", "key", "--select-timeout", 30]
    with Server(folder / "tickets", *options) as gateway:
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none")
        messages = [{"role": "user", "content": "I was charged twice"}]
        asked = {"model": "smollm2", "messages": messages, "max_tokens": 8, "temperature": 0}
        direct = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create(
            **asked
        )
        plain = client.chat.completions.create(**asked)
        chunks = client.chat.completions.create(**asked, stream=True)
        streamed = "".join(
            chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices
        )
        assert streamed == plain.choices[0].message.content
        assert plain.usage.prompt_tokens > direct.usage.prompt_tokens + 40
        events = [
            *client.responses.create(
                model="smollm2", input=messages, max_output_tokens=8, stream=True
            )
        ]
        assert events[-1].response.usage.input_tokens == plain.usage.prompt_tokens
        print(f"Alone: {direct.choices[0].message.content!r}. Through the gateway: {streamed!r}.")
        # So small a model makes no calls of its own, so these steps are written for it.
        note, counts = {"X-Shotpick-Placement": "note"}, []
        for number in range(3):
            usage = client.chat.completions.create(**asked, tools=tools, extra_headers=note).usage
            counts.append((usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens))
            messages += [
                calling([{"name": "set_lights", "arguments": {}}], [f"c{number}"]),
                result(f"c{number}"),
            ]
        print(f"Each step's prompt tokens, and those that the server had cached: {counts}")
        assert all(cached >= before - 8 for (before, _), (_, cached) in pairwise(counts))
        seen = calls_from_node(folder / "node", f"{gateway.url}/v1", "I was charged twice", tools)
        assert seen["status"] == "selected"
        assert all(seen[way] for way in ("plain", "streamed", "last"))


def main(folder):
    convert(folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    serve = ["llama-server", "--model", folder / "model.gguf", "--port", str(port), "--log-disable"]
    train = [sys.executable, "-m", "shotpick_cli", "train", TICKETS, "--out", folder / "bundle"]
    train += ["--llm", "openai:smollm2", "--llm-url", f"{url}/v1", "--llm-format", "text"]
    with subprocess.Popen([*serve, "--ctx-size", "4096", *sys.argv[1:]]) as server:
        try:
            wait_until_up(url, server)
            call_through_the_gateway(url, folder)
            subprocess.run([*train, "--budget", "150", "--cache-dir", folder], check=True)
            send_served_calls(url)
        finally:
            server.terminate()
    training = json.loads((folder / "bundle/manifest.json").read_bytes())["training"]
    assert 0 < training["llm_calls"] <= 150
    assert training["validation"][training["winner"]]["score"] > 0.5  # Chance is one in eight.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
