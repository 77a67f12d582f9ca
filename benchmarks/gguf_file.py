"""Write a SmolLM2 model as the GGUF file that llama.cpp reads."""

import json

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TYPES = {"float32": gguf.GGMLQuantizationType.F32, "int8": gguf.GGMLQuantizationType.Q8_0}


def write_gguf(name: str, precision: str, path: str) -> None:
    model, tokenizer = (
        auto.from_pretrained(name) for auto in (AutoModelForCausalLM, AutoTokenizer)
    )
    config, file = model.config, gguf.GGUFWriter(path, "llama", use_temp_file=True)
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    ids, special = range(config.vocab_size), tokenizer.added_tokens_decoder
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    file.add_token_types([gguf.TokenType["CONTROL" if i in special else "NORMAL"] for i in ids])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_token_merges([" ".join(pair) for pair in merges])
    file.add_bos_token_id(config.bos_token_id)
    file.add_eos_token_id(config.eos_token_id)
    file.add_add_bos_token(False)
    if tokenizer.chat_template:
        file.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring dimensions, and transformers the halves of a head.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        kind = TYPES[precision if weight.ndim == 2 else "float32"]
        values = gguf.quantize(weight.detach().to(torch.float32).numpy(), kind)
        file.add_tensor(names.get_name(key, [".weight"]), values, raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
