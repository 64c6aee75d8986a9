"""In TRL's GRPOTrainer, the sampler's log-probabilities equal the trainer's at every step.

It needs `pip install trl`. The fingerprint on the last line is that of the trained model.
"""

import argparse
import sys
import tempfile

import torch
from datasets import Dataset
from log_probabilities import PROMPTS, TEMPERATURE, count_positions
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer
from trl.kernels import ChunkedLogProbFunction
from trl.trainer.utils import _CHUNKED_LOGPROB_CHUNK_SIZE

import samebits


@torch.no_grad()
def rollout(prompts, trainer):
    model, length = trainer.model, trainer.args.max_completion_length
    batch = trainer.processing_class(
        prompts, return_tensors="pt", padding=True, padding_side="left"
    )
    output = model.eval().generate(
        **batch,
        do_sample=True,
        temperature=trainer.temperature,
        top_k=0,
        max_new_tokens=length,
        eos_token_id=None,
        use_cache=True,
        output_hidden_states=True,
        return_dict_in_generate=True,
    )
    model.train()
    tokens, head = output.sequences[:, -length:], model.get_output_embeddings()
    hidden = torch.stack([layers[-1][:, -1] for layers in output.hidden_states], 1)
    # TRL has a formula of its own, which goes through the vocabulary in chunks.
    logprobs, *_ = ChunkedLogProbFunction.apply(
        hidden.flatten(0, 1),
        head.weight,
        head.bias,
        tokens.flatten(),
        trainer.temperature,
        _CHUNKED_LOGPROB_CHUNK_SIZE,
    )
    rows = zip(batch.input_ids, batch.attention_mask.bool(), strict=True)
    return {
        "prompt_ids": [ids[mask].tolist() for ids, mask in rows],
        "completion_ids": tokens.tolist(),
        "logprobs": logprobs.view_as(tokens).tolist(),
    }


class ComparingTrainer(GRPOTrainer):
    """Only reports: the equality does not need it."""

    differing = 0

    def compute_loss(self, model, inputs, *args, **kwargs):
        scored = []
        with model.register_forward_hook(lambda _, __, output: scored.append(output.log_probs)):
            loss = super().compute_loss(model, inputs, *args, **kwargs)
        sampled = inputs["sampling_per_token_logps"]
        count = int((scored[0][:, -sampled.shape[1] :] != sampled).sum())
        print(f"step {self.state.global_step}: {count} of {sampled.numel()} differ")
        self.differing += count
        return loss


def shortness(completions, **_):
    return [-float(len(text)) for text in completions]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--no-positions", action="store_true", help="leave them as TRL does")
    options = parser.parse_args()
    samebits.enable()

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=False,
            disable_dropout=True,
            temperature=TEMPERATURE,
            num_generations=2,
            per_device_train_batch_size=4,
            max_completion_length=4,
            max_steps=options.steps,
            save_strategy="no",
            disable_tqdm=True,
        )
        dataset = Dataset.from_dict({"prompt": PROMPTS})
        trainer = ComparingTrainer(
            options.model, shortness, config, train_dataset=dataset, rollout_func=rollout
        )
        trainer.remove_callback(PrinterCallback)
        if not options.no_positions:
            trainer.model.base_model.register_forward_pre_hook(count_positions, with_kwargs=True)
        trainer.train()
    print(samebits.fingerprint(trainer.model))
    return trainer.differing > 0


if __name__ == "__main__":
    sys.exit(main())
