"""Times samebits beside stock PyTorch on a GPU, with TF32 off, and prints the ratios."""

import argparse
import functools
import re
import time
import warnings

import torch
from case import Case, require_stock
from networks import Gpt2, ResNet, train_step
from rich.console import Console

import samebits

SECONDS_A_TURN = 0.5
ROW = "{:<44}{:>12}{:>14}{:>13}  {}"


def single_op(function, *shapes, dtype=torch.float32):
    def prepare():
        operands = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
        return functools.partial(function, *operands)

    return prepare


def gpt2_training(batch, length, dtype=None, **sizes):
    with torch.device("cuda"):
        model = Gpt2(length=length, **sizes)
        ids = torch.randint(model.words.num_embeddings, (batch, length))
    if dtype:
        model.forward = torch.autocast("cuda", dtype)(model.forward)
    return functools.partial(train_step, model, torch.optim.AdamW(model.parameters(), 1e-5), ids)


def gpt2_decoding(count, **sizes):
    with torch.device("cuda"):
        model, first = Gpt2(**sizes).eval(), torch.zeros(1, 1, dtype=torch.int64)
    return functools.partial(model.decode, first, count)


def resnet_training(batch, side, **sizes):
    with torch.device("cuda"):
        model = ResNet(**sizes)
        images, labels = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9)
    return functools.partial(train_step, model, optimizer, images, labels)


def cases(toy):
    side, count = (24, 500) if toy else (4096, 1 << 28)
    square, rows = (side, side), (4 * side, side)
    tokens, images = ((2, 8), (2, 16)) if toy else ((8, 1024), (64, 224))
    gpt2 = {"words": 20, "width": 8, "heads": 2, "layers": 1} if toy else {}
    resnet = {"classes": 10, "width": 2, "strides": (2,)} if toy else {}
    half, partial = torch.bfloat16, functools.partial
    return [
        Case(f"matmul {side}^3, float32", 1.5, single_op(torch.mm, square, square)),
        Case(f"matmul {side}^3, bfloat16", None, single_op(torch.mm, square, square, dtype=half)),
        Case(f"sum of {count:,} values", 1.3, single_op(torch.sum, count)),
        Case(f"exp of {count:,} values", 1.3, single_op(torch.exp, count)),
        Case(f"gelu of {count:,} values", 1.3, single_op(torch.nn.functional.gelu, count)),
        Case(
            "softmax of {} rows of {}".format(*rows), None, single_op(lambda x: x.softmax(1), rows)
        ),
        Case(f"product of 2 x {count:,} values", 1.3, single_op(torch.mul, count, count)),
        Case("GPT-2, greedy decoding of 8 tokens", 2.0, partial(gpt2_decoding, 8, **gpt2)),
        Case(
            "GPT-2 step, {} x {} tokens".format(*tokens),
            2.0,
            partial(gpt2_training, *tokens, **gpt2),
        ),
        Case(
            "the same under bfloat16 autocast", None, partial(gpt2_training, *tokens, half, **gpt2)
        ),
        Case(
            "ResNet-18 step, {} images of {}^2".format(*images),
            None,
            partial(resnet_training, *images, **resnet),
        ),
    ]


def best_time(work, seconds):
    """The first call compiles kernels and fills PyTorch's pool of memory, and does not count."""
    work()
    torch.cuda.synchronize()
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def measured(case, seconds):
    torch.manual_seed(0)
    work = case.prepare()
    require_stock()
    stock = best_time(work, seconds)
    with samebits.enabled():
        ours = best_time(work, seconds)
    target = f"{case.target}{', missed' * (ours > case.target * stock)}" if case.target else ""
    numbers = (f"{x:.2f}" for x in (1e3 * stock, 1e3 * ours, ours / stock))
    return ROW.format(case.name, *numbers, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the work that matches")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no CUDA device.\n")
    warnings.filterwarnings("ignore", "Random numbers were drawn")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.enabled = torch.backends.cudnn.is_available()
    say, seconds = Console(width=130, highlight=False).print, 0 if options.toy else SECONDS_A_TURN

    say(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    say(ROW.format("Work", "Stock, ms", "samebits, ms", "Times stock", "Target"))
    failures = 0
    for case in cases(options.toy):
        if re.search(options.k, case.name):
            try:
                say(measured(case, seconds))
            except RuntimeError as error:  # such as a small card's lack of memory
                failures += 1
                say(f"{case.name} failed: {error}", markup=False)
    parser.exit(bool(failures))


if __name__ == "__main__":
    main()
