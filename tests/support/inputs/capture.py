"""Models, and the tools that capture one as a graph."""

import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.nn.utils.parametrizations import weight_norm


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(4, 4, 2), nn.GroupNorm(2, 4), nn.Hardswish())
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        x = F.interpolate(self.stem(x), scale_factor=1.5, mode="bilinear")
        return self.head(F.max_pool2d(self.up(x), 2).mean((2, 3)))


class Calling(nn.Module):
    """A function of the layers and the input. TorchScript cannot compile it."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(*self.layers, x)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True)
    return nn.Sequential(layer, nn.Linear(8, 4), nn.LogSoftmax(-1))


IMAGE, TOKENS, ROW = (3, 8, 8), (6, 8), (8,)
NETWORKS = {"convolutional": (Convolutional, IMAGE), "transformer": (transformer, TOKENS)}


def _layer(shape, kind, *args, **kwargs):
    return lambda: kind(*args, **kwargs), shape


def _call(shape, function, *layers):
    return lambda: Calling(function, *(make() for make in layers)), shape


def _first(layer, x):
    return layer(x)[0]


def _attend(x, **options):
    return F.scaled_dot_product_attention(x, x.sin(), x.cos(), **options)


def _losses(x):
    y, labels = x.cos(), x.argmax(1)
    pairs = F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss
    return torch.stack(
        [
            *(loss(x, y.detach()) for loss in pairs),
            F.cross_entropy(x, labels),
            F.cross_entropy(x, labels, label_smoothing=0.1),
            F.multi_margin_loss(x, labels),
            F.binary_cross_entropy_with_logits(x, y.abs()),
            F.kl_div(x, y.abs(), reduction="sum"),
            F.cosine_embedding_loss(x, y, torch.ones_like(x[:, 0])),
        ]
    )


def _resized(x):
    modes = "nearest", "nearest-exact", "bilinear", "bicubic", "area"
    sized = [F.interpolate(x, (12, 12), mode=mode) for mode in modes]
    return torch.cat([*sized, F.interpolate(x, scale_factor=1.5, mode="bicubic")], 1)


def _assigned(x):
    y = 3 / x
    y[:, 0], y[:, 1] = 0.1, x[:, 2].double().sin()
    return y.mul_(x)


def _square(x):
    return x @ x.mT + torch.eye(6)


_ACTIVATIONS = nn.Mish, nn.ELU, nn.CELU, nn.Softplus, nn.PReLU, nn.Hardsigmoid, nn.LogSigmoid
LAYERS = {
    "lstm": _call(TOKENS, _first, lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)),
    "gru": _call(TOKENS, _first, lambda: nn.GRU(8, 4, batch_first=True)),
    "rnn": _call(TOKENS, _first, lambda: nn.RNN(8, 4, batch_first=True)),
    "lstm_cell": _call(ROW, _first, lambda: nn.LSTMCell(8, 4)),
    "gru_cell": _layer(ROW, nn.GRUCell, 8, 4),
    "conv1d_same": _layer(TOKENS, nn.Conv1d, 6, 4, 4, padding="same"),
    "conv3d": _layer((2, 4, 4, 4), nn.Conv3d, 2, 4, 2, groups=2),
    "instance_norm": _layer(IMAGE, nn.InstanceNorm2d, 3, affine=True),
    "rms_norm": _layer(TOKENS, nn.RMSNorm, 8),
    "local_response_norm": _layer(IMAGE, nn.LocalResponseNorm, 2),
    "weight_norm": _call(TOKENS, nn.Linear.forward, lambda: weight_norm(nn.Linear(8, 4))),
    "bilinear": _call(ROW, lambda layer, x: layer(x, x.sin()), lambda: nn.Bilinear(8, 8, 3)),
    "activations": (lambda: nn.Sequential(*(kind() for kind in _ACTIVATIONS)), TOKENS),
    "pooling": (
        lambda: nn.Sequential(nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d(3), nn.AdaptiveAvgPool2d(1)),
        IMAGE,
    ),
    "max_pool1d": _layer(TOKENS, nn.MaxPool1d, 2),
    "interpolation": _call(IMAGE, _resized),
    "linear_interpolation": _layer(TOKENS, nn.Upsample, 11, mode="linear"),
    "grid_sample": _call(
        IMAGE, lambda x: F.grid_sample(x, x[:, :2].movedim(1, -1).sin(), align_corners=False)
    ),
    "embedding": _call(TOKENS, lambda table, x: table(x.argmax(2)), lambda: nn.Embedding(8, 4)),
    "losses": _call(ROW, _losses),
    "products": _call(
        TOKENS,
        lambda x: (
            torch.einsum("bij,bkj,bkl->bil", x, x.sin(), x)
            + x[0] @ x.mT @ x
            + torch.linalg.vecdot(x, x)[..., None]
            + torch.tensordot(x, x[0].T @ x[0], 1)
        ),
    ),
    "reductions": _call(
        TOKENS,
        lambda x: x.prod(1) + x.max() + x.std(1) + x.logsumexp(1) + x.nanmean(1) + x.norm(dim=1),
    ),
    "distances": _call(TOKENS, lambda x: torch.cdist(x, x.sin()) + F.normalize(x)[..., :6]),
    "clamps": _call(TOKENS, lambda x: x.clamp(-0.5, 0.5) + x.fmax(x.sin()) + x.lerp(x.cos(), 0.3)),
    "solve": _call(TOKENS, lambda x: torch.linalg.solve(_square(x), x)),
    "assignment": _call(ROW, _assigned),
    "causal_attention": _call(IMAGE, lambda x: _attend(x, is_causal=True)),
    "masked_attention": _call(TOKENS, lambda x: _attend(x, attn_mask=x[..., :6] > -1)),
    "grouped_attention": _call(
        (4, 5, 8), lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True)
    ),
    "attention_in_5d": _call((2, 2, 5, 4), lambda x: _attend(x, attn_mask=x[..., :1] > -1)),
    "shared_queries": _call(IMAGE, lambda x: F.scaled_dot_product_attention(x[:1, :, :2], x, x)),
    "broadcast_product": _call(IMAGE, lambda x: x @ x[:1] + x[:, :1] @ x),
    "attention_weights": _call(
        TOKENS,
        lambda layer, x: torch.cat(layer(x, x, x), 2),
        lambda: nn.MultiheadAttention(8, 2, batch_first=True),
    ),
}
RANDOM_LAYERS = {
    "dropout": _call(IMAGE, lambda x: F.alpha_dropout(F.dropout2d(F.dropout(x, 0.3)), 0.2, True)),
    "attention_dropout": _call(IMAGE, lambda x: _attend(x, dropout_p=0.3)),
}


def build(name):
    """The model, the input to capture it with, and one with other values and another batch size."""
    make, shape = (NETWORKS | LAYERS | RANDOM_LAYERS)[name]
    torch.manual_seed(0)
    model = make().eval()
    for buffer in model.buffers():
        if buffer.is_floating_point():
            buffer.uniform_(0.5, 1.5)
    return model, torch.randn(7, *shape), torch.randn(9, *shape)


def export(model, x, **options):
    return torch.export.export(
        model, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), **options
    )


def _reloaded(module, program):
    file = io.BytesIO()
    module.save(program, file)
    return module.load(io.BytesIO(file.getvalue()))


def _make_fx(**options):
    def capture(model, x):
        weights = dict(model.named_parameters()) | dict(model.named_buffers())
        call = lambda weights, x: torch.func.functional_call(model, weights, (x,))  # noqa: E731
        graph = make_fx(call, **options)(weights, x)
        assert "samebits" not in graph.code
        if options.get("tracing_mode") == "symbolic":
            example = graph.graph.find_nodes(op="placeholder")[-1].meta["val"]
            assert not is_concrete_int(example.shape[0]), "the batch size was fixed"
        return lambda x: graph(weights, x)

    return capture


def _trace(model, x):
    return torch.jit.trace(model, x, check_trace=False)


TOOLS = {
    "trace": lambda model, x: _reloaded(torch.jit, _trace(model, x)),
    "script": lambda model, x: _reloaded(torch.jit, torch.jit.script(model)),
    "freeze": lambda model, x: torch.jit.freeze(_trace(model, x)),
    "optimize_for_inference": lambda m, x: torch.jit.optimize_for_inference(torch.jit.script(m)),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "functionalize": lambda model, x: torch.func.functionalize(model),
    "make_fx_real": _make_fx(),
    "make_fx_fake": _make_fx(tracing_mode="fake"),
    "make_fx_symbolic": _make_fx(tracing_mode="symbolic"),
    "make_fx_pre_dispatch": _make_fx(pre_dispatch=True),
    "export": lambda model, x: _reloaded(torch.export, export(model, x)).module(),
    "export_strict": lambda model, x: export(model, x, strict=True).module(),
    "decompositions": lambda model, x: export(model, x).run_decompositions().module(),
}
FIXED_SIZES = {"make_fx_real", "make_fx_fake", "make_fx_pre_dispatch"}
