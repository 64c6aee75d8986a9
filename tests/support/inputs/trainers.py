"""Small transformers trainers of many kinds. Each function gives a Trainer's arguments."""

import random

import numpy as np
import tokenizers
import torch
import transformers as hf
from torch import nn

MICRO_BATCHES = 12
SAMPLES = 27  # in twos: one whole step, and one of two micro-batches of which the last is short
WORDS = 24
_SIZES = {"vocab_size": WORDS, "hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1}


def tokenizer():
    words = {word: i for i, word in enumerate(["pad", "mask", *map(str, range(WORDS - 2))])}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="pad"))
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="pad", mask_token="mask")


def texts(count=SAMPLES, seed=0):
    draw = random.Random(seed)
    rows = [[draw.randrange(2, WORDS) for _ in range(draw.randint(4, 9))] for _ in range(count)]
    return [
        {"input_ids": row, "labels": [-100] * (i % 4) + row[i % 4 :]} for i, row in enumerate(rows)
    ]


def gpt(dropout=0.1):
    sizes = {"vocab_size": WORDS, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0))


def llama():
    return hf.LlamaForCausalLM(
        hf.LlamaConfig(**_SIZES, num_attention_heads=2, attention_dropout=0.1)
    )


def causal(**more):
    """Dropout, tied weights, masked labels, padding, clipping, a schedule and evaluation."""
    return {
        "model": gpt(),
        "train_dataset": texts(),
        "eval_dataset": texts(3, seed=1),
        "data_collator": hf.DataCollatorForSeq2Seq(tokenizer()),
        "eval_strategy": "steps",
        "eval_steps": 2,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 1,
        "max_grad_norm": 0.5,
        "include_num_input_tokens_seen": "non_padding",
    } | more


def masked(seed=None):
    return causal(
        model=hf.BertForMaskedLM(hf.BertConfig(**_SIZES, num_attention_heads=2)),
        train_dataset=[{"input_ids": row["input_ids"]} for row in texts()],
        eval_dataset=[{"input_ids": row["input_ids"]} for row in texts(5, seed=1)],
        data_collator=hf.DataCollatorForLanguageModeling(
            tokenizer(), mlm_probability=0.5, seed=seed
        ),
    )


def masked_with_a_seed():
    return masked(seed=5)


def masked_in_workers():
    return masked() | {"dataloader_num_workers": 2}


def grouped_by_length():
    return causal(train_sampling_strategy="group_by_length", label_smoothing_factor=0.1)


def rebalanced():
    return causal(train_sampling_strategy="batch_rebalance", train_dataset=texts(48))


def shuffled_by_the_default_generator():
    return causal(accelerator_config={"use_seedable_sampler": False}, dataloader_drop_last=True)


class Shuffled(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(random.sample(texts(), SAMPLES))


def iterable():
    return causal(train_dataset=Shuffled(), max_steps=5)


def streamed():
    import datasets

    rows = datasets.Dataset.from_list(texts()).to_iterable_dataset(num_shards=4)
    return causal(train_dataset=rows.shuffle(seed=3, buffer_size=8), max_steps=5)


def bfloat16_with_recomputation():
    return causal(model=llama(), bf16=True, activation_checkpointing=True)


def adapter():
    import peft

    config = peft.LoraConfig(r=2, lora_dropout=0.2, task_type="CAUSAL_LM")
    return causal(model=peft.get_peft_model(llama(), config), neftune_noise_alpha=5)


def made_by_the_trainer():
    return causal(model=None, model_init=llama, optim="adafactor", torch_compile=True)


def best_on_a_plateau():
    return causal(
        eval_strategy="epoch",
        save_strategy="epoch",
        num_train_epochs=3,
        load_best_model_at_end=True,
        metric_for_best_model="sum",
        compute_metrics=lambda p: {"sum": float(p.predictions.sum())},
        lr_scheduler_type="reduce_lr_on_plateau",
        lr_scheduler_kwargs={"patience": 0, "threshold": 0.9},
    )


class Network(nn.Module):
    """Has statistics, parts that are frozen or seldom used, and draws from four generators."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv1d(1, 3, 2), nn.BatchNorm1d(3)
        self.frozen = nn.Linear(9, 9).requires_grad_(False)
        self.seldom, self.unused, self.head = nn.Linear(9, 9), nn.Linear(2, 2), nn.Linear(9, 2)
        self.noise = torch.Generator().manual_seed(1)

    def forward(self, x, labels=None):
        x = self.frozen(self.norm(self.first(x[:, None])).flatten(1))
        if self.training:
            x = x * np.random.rand() + torch.rand(9, generator=self.noise) + torch.rand(9)
            x = self.seldom(x) if random.random() < 0.2 else x
        return self.head(x)


class OwnLoss(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits = model(inputs["x"])
        loss = nn.functional.cross_entropy(logits, inputs["labels"], torch.tensor([1.0, 3.0]))
        loss = self.accelerator.gather(loss[None]).sum() * self.accelerator.num_processes
        return (loss, {"logits": logits}) if return_outputs else loss


def network(**more):
    x = torch.randn(SAMPLES, 4, generator=torch.Generator().manual_seed(2))
    rows = [{"x": row, "labels": int(row.sum() > 0)} for row in x]
    return {"kind": OwnLoss, "model": Network(), "train_dataset": rows} | more


class TwoPasses(OwnLoss):
    def training_step(self, model, inputs, num_items_in_batch=None):
        noisy = inputs | {"x": inputs["x"] + torch.randn_like(inputs["x"])}
        return super().training_step(model, inputs) + super().training_step(model, noisy)


def own_training_step():
    return network(kind=TwoPasses)


class Scaled(OwnLoss):
    """accelerate makes a scaler only for a GPU."""

    def create_accelerator_and_postprocess(self):
        super().create_accelerator_and_postprocess()
        self.accelerator.scaler = torch.amp.GradScaler("cpu", growth_interval=1)
        self.accelerator.native_amp = True


def loss_scaling_with_idle_ranks():
    rows = network()["train_dataset"][:3]
    return network(kind=Scaled, fp16=True, train_dataset=rows, num_train_epochs=4)


def trl_fine_tuning():
    import datasets
    import trl

    return {
        "kind": trl.SFTTrainer,
        "config": trl.SFTConfig,
        "model": llama(),
        "processing_class": tokenizer(),
        "train_dataset": datasets.Dataset.from_list(texts()).remove_columns("labels"),
        "eos_token": "mask",
    }


_OF_THE_TRAINER = {
    *("model", "model_init", "train_dataset", "eval_dataset", "data_collator"),
    *("processing_class", "compute_metrics", "callbacks", "optimizers"),
}


def build(recipe, folder, size=1, **more):
    hf.set_seed(0)
    options = {
        "output_dir": str(folder),
        "use_cpu": True,
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 2,
        "gradient_accumulation_steps": MICRO_BATCHES // size,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "logging_steps": 1,
        "save_steps": 1,
        "disable_tqdm": True,
        "log_level": "error",
        "log_level_replica": "error",
        "dataloader_pin_memory": False,
    }
    options |= recipe() | more
    kind, config = options.pop("kind", hf.Trainer), options.pop("config", hf.TrainingArguments)
    parts = {name: options.pop(name) for name in _OF_THE_TRAINER & set(options)}
    trainer = kind(args=config(**options), **parts)
    trainer.remove_callback(hf.PrinterCallback)
    return trainer
