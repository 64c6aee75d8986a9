"""The error bounds, the thresholds that stand for one, and the rounding tests, as mutants.

A bound that is generous by design must shrink by more than 16 before it is false. Left out are
terms that a larger one always hides, such as kSlackMargin's 2^-6 and the 2^-210 of the table of
2/pi; the arguments at which a function saturates; and the sine's limit of 2^30, which matters only
without a fused multiply-add.
"""

from math import inf

from mutant import Mutant


def tests(file, *names):
    return tuple(f"tests/{file}.py::test_{name}" for name in names or [""])


def alone(*names):
    return tests("primitives/test_error_terms", *names)


def steered(*names):
    return tests("primitives/test_sums_bounds", *names)


def tiles(*names):
    return tests("primitives/test_sums_tiles", *names)


def within_bounds(*names):
    return tests("primitives/test_functions_bounds", *names)


def estimates(*functions):
    return within_bounds(*(f"estimates_are_within_their_error[*-{f}]" for f in functions))


def balls(*functions):
    return within_bounds(*(f"balls_hold_the_true_value_and_are_small[*-{f}]" for f in functions))


def cores(*functions):
    return within_bounds(*(f"the_cores_with_tables[*-{f}]" for f in functions))


def hard(*functions):
    return tests("primitives/test_functions_hard", *(f"hard_cases[tier1-*-{f}-" for f in functions))


def in_file(file, *rows):
    """A row is the text, the tests, and perhaps a replacement or other fields."""
    return [
        Mutant(file, text, tests, **({"replacement": more} if isinstance(more, str) else more))
        for text, tests, more in ((*row, {})[:3] for row in rows)
    ]


GENEROUS, VERY_GENEROUS, ZERO, GROWS = {"by": 2**8}, {"by": 2**16}, {"by": inf}, {"grows": True}
ACCEPT = "result == result"
RADII_OF_RANKS = tests("dispatch/sharding/test_sums", "a_radius")
ROUNDS_OF_RANKS = tests("dispatch/sharding/test_sums", "a_round")
REDUCTIONS, PRODUCTS, SCANS = steered("reductions"), steered("products_with"), steered("scans")
WORST_SUM, WORST_PRODUCT = steered("the_worst_case_of_a_sum"), steered("the_worst_case_of_tier_one")
DROPPED_TERM = tests("primitives/test_sums_short", "a_term_that_float64_drops")
DROPPED_DISTANCE = tests("ops/reductions/test_distances", "small_terms")
ARITHMETIC, ROOTS, QUOTIENTS = alone("arithmetic"), alone("roots"), alone("quotients")
INTERVAL, ROUNDING, TABLES = alone("the_interval"), alone("rounding"), alone("constants")

SUMS = [
    *in_file(
        "csrc/arithmetic/finish.h",
        ("size += «abs(term)»;", INTERVAL),
        ("V(«kSlackMargin * abs(finish.alpha)»)", INTERVAL),
        ("size * V(«8 * kUnitRoundoff»)", INTERVAL),
        ("radius *= «reciprocal»;", INTERVAL),
        ("x.slack + «abs(x.lo)», bias", steered("the_low_word")),
        ("return «rounds_alike(ends.lower, ends.upper, finish.dtype, result)»", SCANS, ACCEPT),
        ("select(«sum.lo != V(0.0)», from_bits", ROUNDING, "sum.lo != sum.lo"),
        ("all((x.lo == V(0.0)) & («x.slack» == V(0.0)))", ROUNDING, ZERO),
        ("divisor <= V(«0x1p27»)", steered("a_quotient"), GROWS),
        ("abs(x.lo), V(«4 * kUnitRoundoff»)", ROUNDING),
        ("x.slack * V(«kSlackMargin»)", ROUNDING),
        ("alike = «rounds_alike(lower, upper, finish.dtype, result)»", REDUCTIONS, ACCEPT),
    ),
    *in_file(
        "csrc/arithmetic/compensated.h",
        ("abs(a * b) < V(«0x1p-968»)", ARITHMETIC),
        ("select(underflows, V(«kUnderflowSlack»)", ARITHMETIC, ZERO),
        ("slack += «abs(sum.lo)»;", ARITHMETIC),
        ("slack += «other.slack»;", ARITHMETIC),
        ("add_low(product.lo); slack += «underflow_slack(a, b)»;", ARITHMETIC, ZERO),
        ("rest.slack += «underflow_slack(a, b)»;", ARITHMETIC, ZERO),
        ("(factor > V(0.0)), V(«kUnderflowSlack»)", ARITHMETIC, ZERO),
        ("scaled_slack(«x.slack», abs(factor))", ARITHMETIC),
        ("scaled_slack(«abs(x.hi) + abs(x.lo)» + x.slack", QUOTIENTS),
        ("abs(x.lo) + «x.slack», V(1.0) / divisor", QUOTIENTS),
        ("x.hi >= V(«0x1p-900»)", ROOTS, ZERO),
        ("abs(r), V(«2 * kUnitRoundoff»)", ROOTS),
        ("kUnitRoundoff), «x.slack»), V(1.0) / q", ROOTS),
        ("select(r != V(0.0), V(«kUnderflowSlack»)", ROOTS, ZERO),
        ("scaled_slack(«total.slack», V(2.0)", QUOTIENTS),
        ("abs(x.lo), V(«2 * kUnitRoundoff»)", REDUCTIONS),
    ),
    *in_file(
        "csrc/cpu/sums/settle.cpp",
        ("decided = «store_if_decided(…divisor))»;", REDUCTIONS, "true"),
        ("x.slack + «abs(x.lo)», bias", steered("the_low_word")),
        ("decided = «all(round_carefully(finish, x, bias, divisor, result))»", REDUCTIONS, "true"),
        ("decided = «round_carefully(sums.finish, …result)»;", REDUCTIONS, ACCEPT),
    ),
    *in_file(
        "csrc/cpu/sums/along.cpp",
        ("lane_sums(size), «steps + kLaneSumDepth»)", WORST_SUM),
        ("«steps + 2 + kLaneSumDepth»", WORST_SUM),
        ("«(steps + 1) * kUnitRoundoff»", steered("the_worst_case_of_float64_low_words")),
        ("«steps * kUnderflowSlack»", steered("float64_products_whose_errors"), ZERO),
    ),
    *in_file("csrc/cpu/sums/across.cpp", ("sizes[i], «longest + taken»)", WORST_SUM)),
    *in_file(
        "csrc/cpu/sums/short.cpp",
        ("terms.total(sum[j], size[j], «length»)", WORST_SUM),
        ("terms.total(sum[j], size[j], «run.length»)", WORST_SUM),
        ("if (!«all(exact)»)", DROPPED_TERM, "true"),
        ("if (!«all(alike)»)", WORST_SUM, "true"),
        ("return «(sum - a == b)» &", DROPPED_TERM, "(a == a)"),
        ("& «(sum - b == a)»;", DROPPED_TERM, "(a == a)"),
        (
            "«rounds_alike(ends.lower, ends.upper, finish.dtype, result)»",
            DROPPED_TERM,
            "(result = round_to(ends.lower, finish.dtype), result == result)",
        ),
    ),
    *in_file("csrc/cpu/scatter/segments.cpp", ("size * («depth * kUnitRoundoff»)", WORST_SUM)),
    *in_file(
        "csrc/cpu/geometry/distances.cpp",
        ("«static_cast<double>(width + 8)»", DROPPED_DISTANCE),
        ("(«depth * kUnitRoundoff»)", DROPPED_DISTANCE),
    ),
    *in_file(
        "csrc/cpu/geometry/grid_sample.cpp",
        ("(«count * kUnitRoundoff»)", tests("ops/spatial/test_sampling", "a_neighbour_that")),
    ),
    *in_file(
        "csrc/cpu/sequences/products.cpp",
        (
            "«2.25 * static_cast<double>(n)»",
            tests("ops/reductions/test_running_products", "a_long_product"),
        ),
    ),
    *in_file(
        "csrc/cpu/matmul/few_rows.cpp",
        ("has_dots() ? «std::min(kDotBlock, …kDotBlock)» :", WORST_PRODUCT),
        (": «kStreams + ceil_div(sums_.length, kStreams)»;", WORST_PRODUCT),
    ),
    *in_file(
        "csrc/cpu/matmul/gemm.cpp",
        ("sum += «kSquaresFloor»;", steered("words_of_products"), ZERO),
        ("to_bits(infinity())) * «4.0»)", PRODUCTS),
        ("«(terms + blocks) * kUnitRoundoff»", WORST_PRODUCT),
        ("«16 * steps * steps»", steered("the_worst_case_of_tier_two")),
        ("if (!«store_if_decided(out + rows.out[row], ends)»)", PRODUCTS, "true"),
        ("(tier == 1 ? «kUnitRoundoff» : error_)", tiles("a_sum_is_called_exact")),
        (
            "(tier == 1 ? kUnitRoundoff : «error_»)",
            tiles("a_low_word_is_called_exact"),
            VERY_GENEROUS,
        ),
    ),
    *in_file(
        "csrc/cpu/sums/alone.cpp",
        ("scaled_slack(«lane_sum(lanes.rest.slack)»,", steered("the_third_word")),
        ("double result; «round_carefully(…result)»)", steered("the_third_word"), "true"),
    ),
    *in_file(
        "csrc/cpu/sums/scan.cpp",
        ("«all(round_roughly(…result))»)", SCANS, "true"),
        ("decided = «round_carefully(…result)»;", SCANS, ACCEPT),
    ),
    *in_file(
        "csrc/cpu/formulas/steps.cpp",
        ("radius = «(depth + 2) * 0x1p-52»", WORST_SUM),
        ("if (!«rounds_alike(…result)»)", WORST_SUM, "true"),
    ),
    *in_file(
        "csrc/cpu/formulas/columns.cpp",
        (
            "radius = «2.0 * slack + abs(sum) * 0x1p-51»",
            tests("primitives/test_row_steps", "column_sums"),
        ),
    ),
    *in_file(
        "src/samebits/ops/reductions/distances.py",
        ("xy, «width + 8», dtype", tests("ops/reductions/test_distances", "estimates"), GENEROUS),
        (
            "*parts, «count + 8», dtype",
            tests("ops/reductions/test_distances", "estimates"),
            VERY_GENEROUS,
        ),
    ),
    *in_file(
        "src/samebits/ops/reductions/quotients.py",
        ("torch.cat([head, tail, «r»])", tests("ops/nn/test_embedding", "quotients")),
    ),
    *in_file(
        "src/samebits/dispatch/sharding/sums.py",
        ("rows[-1].abs() * «2.0**-52»", RADII_OF_RANKS),
        ("(radii + «2.0**-1022»)", RADII_OF_RANKS, ZERO),
        ("(«depth * 2.0**-52»)", RADII_OF_RANKS),
        ("_PANEL) + «len(panels)»", RADII_OF_RANKS),
        ("«min(a.shape[-1], _PANEL)» + len", RADII_OF_RANKS, GENEROUS),
        ("sign * «2.0**-50»", ROUNDS_OF_RANKS, ZERO),
        ("(«lower != upper»)", ROUNDS_OF_RANKS, "lower != lower"),
        ("x, «_SMALLEST» * (len", ROUNDS_OF_RANKS, ZERO),
    ),
]

_ESTIMATES = [
    ("e / 32", "rsqrt hypot", VERY_GENEROUS),
    ("e / 16", "log log2 log10 log1p asinh acosh atanh", GENEROUS),
    ("0.375 * e", "sin cos", GENEROUS),
    ("e / 2", "exp exp2 cosh sigmoid silu gelu_tanh", {}),
    ("0.75 * e", "tan", GENEROUS),
    ("1.125 * e", "atan2 erfinv", {}),
    ("1.5 * e", "expm1 sinh tanh erfc gelu", {}),
]
ROUGH_BALLS, OF_ROUGH_BALLS = alone("rough_balls"), alone("functions_of_rough_balls")
TABLED_RADIUS, TABLED_DOMAIN = alone("a_tabled_core_carries"), alone("a_tabled_core_claims")
BESSEL = tests("primitives/test_bessel", "estimates")
SWEEP = tests("primitives/test_functions_sweep", "a_few_stretches")
HALVES = tests("primitives/test_functions", "every_16_bit_input_without_mpfr[*-silu]")

FUNCTIONS = [
    *in_file("csrc/cpu/functions/gelu.cpp", ("return «1.5 * estimate::e»;", estimates("gelu"))),
    *in_file(
        "csrc/arithmetic/functions/estimates.h",
        *(
            (f"Estimate<V> {name}(V …, «{bound}»}};", estimates(name), more)
            for bound, names, more in _ESTIMATES
            for name in names.split()
        ),
        ("return {size, «1.5 * e»};", estimates("pow")),
        ("V(not_a_number())), «1.5 * e»};", estimates("pow")),
        ("return {central, «1.125 * e»};", estimates("erf")),
        ("central), «1.125 * e»};", estimates("erf"), GENEROUS),
        ("«0x1.1p-30»", estimates("lgamma", "digamma"), GENEROUS),
        ("abs(r) >= «0x1p-33»", estimates("sin", "cos"), GENEROUS),
        (">= «0x1p-13» *", estimates("lgamma", "digamma"), VERY_GENEROUS),
    ),
    *in_file(
        "csrc/cpu/functions/functions.cpp",
        ("error = «function.estimate(x, y, estimates, count)»", SWEEP),
        ("return «result != narrow(…error))»;", SWEEP, "result != result"),
        ("decided = «decide(function, function.enclose(…result)»;", hard("exp"), "x == x"),
        ("lanes_of(!«decide(…result)»)", hard("exp"), ACCEPT),
    ),
    *in_file(
        "csrc/cpu/functions/table_cores.h",
        ("Quick(«0x1p-50»)", cores("exp")),
        ("Quick(«0x1p-83»)", cores("exp"), GENEROUS),
        ("«1.5» * x.radius", cores("pow")),
        ("Quick(«0x1p-51»)", cores("log")),
        ("Quick(«0x1p-93»)", cores("log"), GENEROUS),
        ("«0x1p-101»);", cores("log1p"), GENEROUS),
        ("square * «0x1.8p-51»", cores("sin", "cos")),
        ("8.0) * «0x1p-103»", cores("sin", "cos"), GENEROUS),
        ("abs(r), Quick(«0x1.2p-50»)", cores("erfc", "gelu")),
        ("tail.hi * «0x1p-92»", cores("erfc"), VERY_GENEROUS),
        ("abs(x) < «0x1p20»", cores("sin", "cos"), GROWS),
        ("«1.5» * spread", TABLED_RADIUS),
        ("«1.25» * t.radius", TABLED_RADIUS),
        ("abs(x.hi) <= «1000.0»", TABLED_DOMAIN, GROWS),
        ("x.radius <= «0x1p-40»", TABLED_DOMAIN, GROWS),
        ("spread <= «0x1p-40»", TABLED_DOMAIN, GROWS),
        ("x.hi > «0x1p-1000»", TABLED_DOMAIN, ZERO),
    ),
    *in_file(
        "csrc/cpu/functions/float64_tier.cpp",
        ("two_product(x, x), «kRadiusFloor»}", within_bounds("a_whole_power"), ZERO),
    ),
    *in_file(
        "csrc/cpu/functions/rough_ball.h",
        ("V(«kUnitRoundoff»)", ROUGH_BALLS),
        ("«a.radius + b.radius»", ROUGH_BALLS),
        ("«mul_add(abs(a.hi) + a.radius, b.radius, abs(b.hi) * a.radius)»", ROUGH_BALLS),
        ("«mul_add(abs(q), b.radius, a.radius)»", ROUGH_BALLS),
        ("«2.0» * b.radius", ROUGH_BALLS),
        ("«a.radius / s»", ROUGH_BALLS),
        ("«roundings» * kUnitRoundoff", OF_ROUGH_BALLS),
        ("V(«table.slope»)", OF_ROUGH_BALLS),
        ("radius < «0x1.ep-33»", BESSEL, GROWS),
        ("«0x1p-32»", BESSEL),
    ),
    *in_file(
        "csrc/cpu/functions/bessel.h",
        ("«2.0» * x.radius", OF_ROUGH_BALLS),
        ("«power.error»", OF_ROUGH_BALLS),
        ("«0x1.1p-44»", OF_ROUGH_BALLS, GENEROUS),
        ("V(«at.error»)", OF_ROUGH_BALLS, GENEROUS),
        ("V(at.error), «x.radius»)", OF_ROUGH_BALLS),
        ("«mul_add(x.lo, x.lo, x.radius)»", alone("a_wave", "functions_of_rough_balls")),
    ),
    *in_file(
        "csrc/arithmetic/steps.h",
        ("return «((to_bits(x) & 0xffffu) == 0x8000u) | (x != x)»;", HALVES, "x != x"),
        ("return «!(abs(rounded - size) < shift * 0x1p-24f)»;", HALVES, "x != x"),
    ),
    *in_file(
        "csrc/arithmetic/functions/ball.h",
        ("* «0x1p-104»", TABLES, GENEROUS),
        ("abs(rest), V(«kUnitRoundoff»)", ARITHMETIC),
        ("«a.radius + b.radius» + rounding", ARITHMETIC),
        ("mul_add(abs(a.hi) + «a.radius», b.radius", ARITHMETIC),
        ("«b.radius», own_error(high.hi)", ARITHMETIC),
        ("b.radius, «own_error(high.hi)»", ARITHMETIC, GENEROUS),
        ("mul_add(abs(b.hi), «a.radius», radius)", ARITHMETIC),
        ("abs(b.hi) - «2.0 * b.radius»", ARITHMETIC),
        ("mul_add(abs(q), «b.radius»,", ARITHMETIC),
        ("«a.radius» + kRadiusFloor) / least", ARITHMETIC),
        ("+ «kRadiusFloor») / least", ARITHMETIC, ZERO),
        ("radius + «own_error(q)»", ARITHMETIC, GENEROUS),
        ("(«a.radius» + kRadiusFloor) / divisor", ROOTS),
        ("+ «kRadiusFloor») / divisor", ROOTS, ZERO),
        ("+ «own_error(s)»", ROOTS, GENEROUS),
        ("V(0x1p-100), V(«kRadiusFloor»)", ARITHMETIC, ZERO),
        ("a.radius + «error»}", balls("erfinv")),
        ("«scale(a.radius, exponent)» + kRadiusFloor", ARITHMETIC),
        ("exponent) + «kRadiusFloor»}", ARITHMETIC, ZERO),
        ("inside = «(x.hi >= table.lower) …0x1p-60)»;", TABLES, "x.hi == x.hi"),
        ("V(«table.slope»)", TABLES),
        ("V(«table.error»)", TABLES + balls("log", "sin", "cos", "atan", "erf", "erfc")),
        ("ball.radius * «kRadiusSlack»", ROUNDING),
        ("abs(ball.lo) * «0x1p-52»", ROUNDING),
        ("return «lower == ball.hi + (ball.lo + radius)»;", hard("exp"), "lower == lower"),
        ("(«to_bits(result) == to_bits(upper)»)", ROUNDING, "sound"),
        ("select(«abs(lo) > 0.0», odd, hi)", ROUNDING, "lo != lo"),
        ("select(«tie & away»,", ROUNDING, "lo != lo"),
    ),
    *in_file(
        "csrc/arithmetic/functions/enclosures.h",
        ("abs(x) < «0x1p-27»", hard("tan", "tanh", "atan"), GROWS),
        ("abs(x) < «0x1p-54», beside(x, x),", hard("expm1"), GROWS),
        ("abs(x) < «0x1p-54», beside(x, x, -1)", hard("gelu"), GROWS),
        ("abs(x) < «0x1p-54», beside(x, -x)", hard("log1p"), GROWS),
        ("«2.0 * y * reach * reach»", balls("erfinv")),
        ("V(«0x1p-90»)", balls("erfinv")),
        ("size < «0x1p-45»", balls("erfinv"), GROWS),
        ("x > «0x1p60»", balls("asinh", "acosh"), {"by": 2**32}),
    ),
    *in_file("csrc/arithmetic/functions/powers.h", ("b < «0x1p-29»", hard("hypot"), GROWS)),
    *in_file(
        "src/samebits/primitives/cpu/mpfr.py",
        ("(x) return _round(value, «-value.rc», dtype_code)", hard("exp", "atan2"), "0"),
        ("if «lower == upper»:", hard("sigmoid"), "True"),
    ),
]


def device_sums(*names):
    return tests("primitives/cuda/test_sums", *names)


def device_formulas(*names):
    return tests("primitives/cuda/test_formula_bounds", *names)


STEERED_PRODUCTS = device_sums("steered_products[tiles-tier1")
STEERED_SUMS, STEERED_ROWS = device_sums("steered_reductions[tier1"), device_formulas("steered")
RSQRT = tests("primitives/cuda/test_functions", "rsqrt_beside_a_tie_needs_no_mpfr[interpreted")

# The tests compile these kernels for the host.
CUDA = [
    *in_file("csrc/cuda/sums/estimate.h", ("sum.slack += «width»;", STEERED_SUMS)),
    *in_file("csrc/cuda/sums/reduce.h", ("!«round_roughly(…result)»)", STEERED_SUMS, "true")),
    *in_file("csrc/cuda/sums/settle.h", ("!«round_carefully(…result)»)", STEERED_SUMS, "true")),
    *in_file(
        "csrc/cuda/sums/scan.h",
        ("!«round_carefully(…result)»)", device_sums("steered_scans_and_scatters[tier1"), "true"),
    ),
    *in_file(
        "csrc/cuda/matmul/panels.h",
        ("+ 1) * «kUnitRoundoff»;", device_sums("the_worst_case_of_tier_one[tiles")),
        ("{«kSquaresFloor»,", device_sums("underflow[tiles-tier1"), ZERO),
        ("return «4 * from_bits(…infinity()))»;", STEERED_PRODUCTS),
        ("«168 * kUnitRoundoff * kUnitRoundoff»", STEERED_PRODUCTS, VERY_GENEROUS),
    ),
    *in_file(
        "csrc/cuda/matmul/matmul.h",
        ("alike = «rounds_alike(…results[i])»;", STEERED_PRODUCTS, "true"),
        ("«size * kUnitRoundoff» <", device_sums("exact_sums[tiles")),
        ("«slack * kSlackMargin» <", device_sums("exact_low_words[tiles"), VERY_GENEROUS),
    ),
    *in_file(
        "csrc/cuda/formulas/rows.h",
        ("«depth * kUnitRoundoff * size»", device_formulas("the_worst_case")),
        ("return «round_roughly(…result)»;", STEERED_ROWS, "true"),
        ("return «round_carefully(…result)»;", STEERED_ROWS, "true"),
    ),
    *in_file(
        "csrc/cuda/formulas/functions.h",
        ("offset) < «0x1p-90»", RSQRT, ZERO),
        ("copysign(0x1p-80, «side»)", RSQRT, "1.0"),
        ("return «result == static_cast<float>(…error))»;", device_formulas("float32"), ACCEPT),
        (
            "if («rounds_alike(enclosure, dtype, result)»)",
            tests("primitives/cuda/test_functions", "hard_cases[exp-"),
            "true",
        ),
    ),
]

ONE_WAY = tests("primitives/residues/test_products", "all_that_is_dropped")
SCALING_DOWN = tests("primitives/residues/test_products", "what_scaling_down")
LIMIT = tests("primitives/residues/test_arithmetic", "rounded_lines")
REBUILT = tests("primitives/residues/test_arithmetic", "rebuilt")
ONE_WAY_ON_CUDA = tests("primitives/cuda/test_residues", "all_that_is_dropped[64")

RESIDUES = [
    *in_file(
        "csrc/arithmetic/residues.h",
        ("sqrt(«product / 2»)", LIMIT, GROWS),
        ("(1 - «0x1p-10»)", LIMIT),
        ("«sqrt(static_cast<double>(length)) / 2»", LIMIT),
        ("«dropped * (1 + 0x1p-10)»", ONE_WAY),
        ("+ «0x1p-100»;", SCALING_DOWN, ZERO),
        ("«sqrt(dropped / 2)»", ONE_WAY),
        ("«largest * scale + 0.5»", ONE_WAY),
        ("«sqrt(squares) * scale»", ONE_WAY),
        ("«min(x.dropped * y.largest, x.dropped_norm * y.norm)»", ONE_WAY),
        ("«min(y.dropped * x.largest, y.dropped_norm * x.norm)»", ONE_WAY),
        (
            "> «0x1.8p21»",
            tests("primitives/residues/test_arithmetic", "residues_of"),
            GENEROUS | GROWS,
        ),
        ("V(«kRoughLoss»)", REBUILT),
        ("V(«product.hi * kRoughFloor»)", REBUILT, GENEROUS),
        ("V(«kCarefulLoss»)", REBUILT, GENEROUS),
        ("V(«product.hi * kCarefulFloor»)", REBUILT, VERY_GENEROUS),
        ("(«dropped» == V(0.0)) &", ONE_WAY, ZERO),
        ("lost < V(«0.25»)", REBUILT, VERY_GENEROUS | GROWS),
    ),
    *in_file(
        "csrc/cpu/matmul/residues/pack.cpp",
        ("sum += «abs(x - integer)»;", ONE_WAY),
        (": «strip.lost[i]» + here", ONE_WAY),
    ),
    *in_file(
        "csrc/cpu/matmul/residues/rebuild.cpp",
        ("!«store_if_decided(out + rows_[group.row + j], ends)»", ONE_WAY, "true"),
    ),
    *in_file("csrc/cuda/matmul/scaling.h", ("dropped += «dropped_by(x, scale)»;", ONE_WAY_ON_CUDA)),
    *in_file(
        "csrc/cuda/matmul/residues.h", ("!«round_roughly(…result)»)", ONE_WAY_ON_CUDA, "true")
    ),
]

MUTANTS = SUMS + RESIDUES + FUNCTIONS + CUDA
