"""A graphed module under Hugging Face's Trainer, with sentences of any length: [bert | gpt2]"""

import sys
import tempfile
from typing import Any

import stepgraph
import torch
import transformers
from stepgraph.torch import Buckets
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

WORDS, LONGEST = 50, 32
is_bert = sys.argv[1:] != ["gpt2"]


def collate(sentences: list[Tensor]) -> dict[str, Tensor]:
    ids = pad_sequence(sentences, batch_first=True)
    labels = ids[:, 0] % 2 if is_bert else ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


torch.manual_seed(0)
sentences: Any = [torch.randint(1, WORDS, (int(n),)) for n in torch.randint(4, LONGEST, (400,))]
sizes = {"vocab_size": WORDS, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
# Dropout works too. Padded calls then draw other masks, so the run is no longer the same one.
model: Any
if is_bert:
    quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.AutoConfig.for_model("bert", intermediate_size=32, **sizes, **quiet)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    buckets = Buckets([24, LONGEST], input_ids=(1, 0), attention_mask=(1, 0))
else:
    quiet = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
    config = transformers.AutoConfig.for_model(
        "gpt2", bos_token_id=1, eos_token_id=1, **sizes, **quiet
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    buckets = Buckets([24, LONGEST], input_ids=(1, 0), attention_mask=(1, 0), labels=(1, -100))

model = stepgraph.torch.graphed_module(model, buckets=buckets)

with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder, max_steps=100, per_device_train_batch_size=4, save_steps=50, disable_tqdm=True
    )
    transformers.Trainer(model, arguments, collate, sentences).train()
print(stepgraph.torch.graphs_of(model).report())
