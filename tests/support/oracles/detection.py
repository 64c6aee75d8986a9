"""torchvision's ops by their definitions, one element at a time. Python's floats are float64."""

import collections
import itertools
import math
from fractions import Fraction

import mpmath

from support.oracles.oracle import F32, F64, exact_sum, rounded, tensor


def working(dtype):
    """Rounds one step. For + - * /, float64 on the way to float32 changes nothing."""
    return lambda value: rounded(float(value), F64 if dtype is F64 else F32)


def indices(*shape):
    return itertools.product(*map(range, shape))


def by_index(x):
    return dict(zip(indices(*x.shape), x.flatten().tolist(), strict=True))


def summed(terms, shape, dtype):
    return tensor([exact_sum(terms.get(at, [])) for at in indices(*shape)], dtype, shape)


def nms(boxes, scores, threshold):
    r, boxes, scores = working(boxes.dtype), boxes.tolist(), scores.tolist()

    def overlap(a, b):
        areas = [r(r(x2 - x1) * r(y2 - y1)) for x1, y1, x2, y2 in (a, b)]
        sides = [max(r(min(a[d + 2], b[d + 2]) - max(a[d], b[d])), 0) for d in (0, 1)]
        shared = r(sides[0] * sides[1])
        union = r(r(areas[0] + areas[1]) - shared)
        return r(shared / union) if union else math.nan

    kept = []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if not any(overlap(boxes[k], boxes[i]) > threshold for k in kept):
            kept.append(i)
    return kept


def bilinear(dtype, scale, ratio, aligned):
    """A function that gives a bin's weights by pixel along one axis, and its number of samples."""
    r = working(dtype)

    def axis(begin, end, i, bins, size):
        begin, end = (r(r(edge * r(scale)) - aligned / 2) for edge in (begin, end))
        step = r((r(end - begin) if aligned else max(r(end - begin), 1)) / bins)
        count, weights = ratio if ratio > 0 else math.ceil(step), collections.Counter()
        for k in range(count):
            position = begin + i * step + (k + 0.5) * (step / count)
            if -1 <= position <= size:
                pixel, above = divmod(min(max(position, 0), size - 1), 1)
                weights[int(pixel)] += Fraction(1 - above)
                weights[int(pixel) + 1] += Fraction(above)
        return {pixel: rounded(w, F64) for pixel, w in weights.items() if w}, count

    return axis


def whole_pixels(dtype, scale, sensitive):
    r = working(dtype)

    def nearest(value):
        return int(math.copysign(math.floor(abs(Fraction(value)) + Fraction(1, 2)), value))

    def axis(begin, end, i, bins, size):
        begin, end = (nearest(r(edge * r(scale))) for edge in (begin, end))
        step = r(max(end - begin + (not sensitive), 1) / bins)
        cut = range(begin + math.floor(r(i * step)), begin + math.ceil(r((i + 1) * step)))
        pixels = [pixel for pixel in cut if 0 <= pixel < size - sensitive]
        return dict.fromkeys(pixels, 1.0), len(pixels)

    return axis


def _bins(x, rois, shape, axis, sensitive):
    """Each output's place, the image and channel that it reads, and its two axes."""
    for k, c, i, j in indices(*shape):
        image, x1, y1, x2, y2 = rois[k].tolist()
        channel = (c * shape[2] + i) * shape[3] + j if sensitive else c
        axes = axis(y1, y2, i, shape[2], x.shape[2]), axis(x1, x2, j, shape[3], x.shape[3])
        yield (k, c, i, j), (int(image), channel), *axes


def region_means(x, rois, grad, axis, sensitive):
    """The result, and the input's gradient."""
    values, grads, means, back = by_index(x), by_index(grad), [], collections.defaultdict(list)
    for at, plane, (down, m), (across, n) in _bins(x, rois, grad.shape, axis, sensitive):
        terms = []
        for (row, a), (column, b) in itertools.product(down.items(), across.items()):
            terms.append((a * b, values[(*plane, row, column)]))
            back[(*plane, row, column)].append((grads[at], (a / m) * (b / n)))
        means.append(exact_sum(terms) / (m * n) if terms else 0)
    return tensor(means, x.dtype, grad.shape), summed(back, x.shape, x.dtype)


def region_maxima(x, rois, grad, scale):
    """The result, the places of the maxima, and the input's gradient."""
    values, grads, axis = by_index(x), by_index(grad), whole_pixels(x.dtype, scale, False)
    maxima, places, back = [], [], collections.defaultdict(list)
    for at, plane, (down, _), (across, _) in _bins(x, rois, grad.shape, axis, False):
        pixels = [(*plane, *pixel) for pixel in itertools.product(down, across)]
        nans = [pixel for pixel in pixels if math.isnan(values[pixel])]
        best = nans[0] if nans else max(pixels, key=values.get, default=None)
        maxima.append(values[best] if best else 0)
        places.append(best[2] * x.shape[3] + best[3] if best else -1)
        back[best].append((grads[at],))
    return tensor(maxima, x.dtype, grad.shape), places, summed(back, x.shape, x.dtype)


def deform_conv2d(tensors, grad, stride, padding, dilation, has_mask):
    """The result, and the gradients of the input, weight, offset, mask and bias."""
    x, weight, offset, _, _ = tensors
    pixels, weights, offsets, masks, biases, grads = map(by_index, (*tensors, grad))
    channels, kernel, precision = x.shape[1], weight.shape[2:], F64 if x.dtype is F64 else F32
    per_offset = channels * 2 * math.prod(kernel) // offset.shape[1]
    per_group = len(weight) * weight.shape[1] // channels
    result, of_x, of_weight, of_offset, of_mask, of_bias = (
        collections.defaultdict(list) for _ in range(6)
    )
    for at, value in grads.items():
        result[at].append((biases[at[1],],))
        of_bias[at[1],].append((value,))

    def corners(plane, position, factor, by=None):
        for sides in indices(2, 2):
            at = (*plane, *(math.floor(p) + side for p, side in zip(position, sides, strict=True)))
            parts = [
                2.0 * side - 1
                if d == by
                else p - math.floor(p)
                if side
                else 1 - (p - math.floor(p))
                for d, (p, side) in enumerate(zip(position, sides, strict=True))
            ]
            if at in pixels and all(parts):
                yield at, parts[0] * parts[1] * factor

    def value(*where):
        return rounded(exact_sum((pixels[at], w) for at, w in corners(*where)), precision)

    for n, c, *place in indices(len(x), channels, *kernel, *grad.shape[2:]):
        tap, out = place[:2], place[2:]
        t = (c // per_offset * kernel[0] + tap[0]) * kernel[1] + tap[1]
        position = [
            out[d] * stride[d] - padding[d] + tap[d] * dilation[d] + offsets[(n, 2 * t + d, *out)]
            for d in (0, 1)
        ]
        factor = masks[(n, t, *out)] if has_mask else 1
        sample, (group, inner), terms = (
            value((n, c), position, factor),
            divmod(c, weight.shape[1]),
            [],
        )
        for o in range(group * per_group, (group + 1) * per_group):
            result[(n, o, *out)].append((weights[(o, inner, *tap)], sample))
            of_weight[(o, inner, *tap)].append((grads[(n, o, *out)], sample))
            terms.append((grads[(n, o, *out)], weights[(o, inner, *tap)]))
        flowing = rounded(exact_sum(terms), precision)
        for at, w in corners((n, c), position, factor):
            of_x[at].append((flowing, w))
        for d in 0, 1:
            of_offset[(n, 2 * t + d, *out)].append((flowing, value((n, c), position, factor, d)))
        if has_mask:
            of_mask[(n, t, *out)].append((flowing, value((n, c), position, 1)))
    found = zip(
        (result, of_x, of_weight, of_offset, of_mask, of_bias), (grad, *tensors), strict=True
    )
    return [summed(terms, like.shape, x.dtype) for terms, like in found]


@mpmath.workprec(200)
def rotated_overlap(a, b):
    """The true ratio, by cutting one polygon along each side of the other."""

    def polygon(x, y, width, height, degrees):
        turn = mpmath.expjpi(-mpmath.mpf(degrees) / 180)
        signs = (1, 1), (-1, 1), (-1, -1), (1, -1)
        return [mpmath.mpc(x, y) + turn * mpmath.mpc(i * width, j * height) / 2 for i, j in signs]

    def sides(points):
        return zip(points, points[1:] + points[:1], strict=True)

    points = polygon(*a)
    for start, end in sides(polygon(*b)):
        left = []
        for p, q in sides(points):
            s, t = (((point - start) / (end - start)).imag for point in (p, q))
            left += [p] * (s >= 0) + ([p + (q - p) * s / (s - t)] if s * t < 0 else [])
        points = left
    shared = sum((p.conjugate() * q).imag for p, q in sides(points)) / 2
    return float(shared / (mpmath.mpf(a[2]) * a[3] + mpmath.mpf(b[2]) * b[3] - shared))
