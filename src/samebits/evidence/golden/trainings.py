"""Whole training runs, with a fingerprint at each checkpoint."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from samebits.evidence.golden.case import Inputs, short_fingerprint
from samebits.evidence.golden.recipes import integers, uniform

CHECKPOINTS = (1, 2, 4, 8, 16, 32, 64, 100, 150, 200)
_SAMPLES, _BATCH, _WORDS, _LENGTH, _WIDTH = 64, 4, 11, 6, 16


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, _WIDTH), nn.Embedding(_LENGTH, _WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(_WIDTH), nn.RMSNorm(_WIDTH)
        self.heads, self.up = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, 24)
        self.down = nn.Linear(24, _WIDTH, bias=False)

    def forward(self, words: Tensor) -> Tensor:
        x = self.words(words) + self.places.weight
        q, k, v = self.heads(self.first_norm(x)).view(-1, _LENGTH, 3, 2, 8).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
        x = x + y.transpose(1, 2).flatten(2)
        x = x + F.dropout(self.down(F.gelu(self.up(self.second_norm(x)))), 0.1)
        return F.linear(x, self.words.weight).flatten(0, 1)


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])


def _convolutional() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 5, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )


def _perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(12, 24), nn.SiLU(), nn.LayerNorm(24), nn.Linear(24, 5))


def _sentences(inputs: Inputs) -> tuple[Tensor, Tensor]:
    words = inputs(integers(_SAMPLES, _LENGTH + 1, high=_WORDS))
    return words[:, :-1], words[:, 1:]


def _labelled(*shape: int) -> Callable[[Inputs], tuple[Tensor, Tensor]]:
    return lambda inputs: (inputs(uniform(_SAMPLES, *shape)), inputs(integers(_SAMPLES, high=5)))


def _series(inputs: Inputs) -> tuple[Tensor, Tensor]:
    x = inputs(uniform(_SAMPLES, 4, 3))
    return x, x[:, 1]


@dataclasses.dataclass(frozen=True)
class Training:
    name: str
    model: Callable[[], nn.Module]
    data: Callable[[Inputs], tuple[Tensor, Tensor]]
    optimizer: Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer]
    clips: bool = False
    autocast: bool = False

    def checkpoints(self, device: torch.device) -> Iterator[tuple[str, str]]:
        """After some steps, the fingerprint of the model and of all the losses so far."""
        inputs, model = Inputs(torch.float32, device, False), self.model().to(device)
        for parameter in model.parameters():  # PyTorch's own initialisation may change
            parameter.detach().copy_(inputs(uniform(*parameter.shape, low=-0.5, high=0.5)))
        x, y = self.data(inputs)
        optimizer, losses = self.optimizer(model.parameters()), []
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _warm_up_and_decay)
        torch.default_generator.manual_seed(1)
        for step in range(1, CHECKPOINTS[-1] + 1):
            batch = torch.randint(_SAMPLES, (_BATCH,), device=device)
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16) if self.autocast else _AS_IT_IS:
                loss = _loss(model(x[batch]), y[batch])
            loss.backward()
            if self.clips:
                nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
            if step in CHECKPOINTS:
                yield f"step{step}", short_fingerprint((model, torch.stack(losses)))


_AS_IT_IS = contextlib.nullcontext()


def _warm_up_and_decay(step: int) -> float:
    return min((step + 1) / 20, (220 - step) / 200)


def _loss(output: Tensor, target: Tensor) -> Tensor:
    if target.is_floating_point():
        return F.mse_loss(output, target)
    return F.cross_entropy(output, target.flatten())


TRAININGS = {
    training.name: training
    for training in (
        Training(
            "train/autocast",
            _perceptron,
            _labelled(12),
            lambda p: torch.optim.Adam(p, 0.01),
            autocast=True,
        ),
        Training(
            "train/convolutional",
            _convolutional,
            _labelled(2, 6, 6),
            lambda p: torch.optim.SGD(p, 0.05, momentum=0.9, weight_decay=1e-3),
        ),
        Training(
            "train/recurrent", _Recurrent, _series, lambda p: torch.optim.RMSprop(p, 0.01), True
        ),
        Training(
            "train/transformer", _Transformer, _sentences, lambda p: torch.optim.AdamW(p, 0.01)
        ),
    )
}
