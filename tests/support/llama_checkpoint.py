"""A tiny Llama with random weights, whose words are w0 to w49."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers


def save_checkpoint(folder):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**shape, num_hidden_layers=1, vocab_size=50, initializer_range=0.3)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(50)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return str(folder)
