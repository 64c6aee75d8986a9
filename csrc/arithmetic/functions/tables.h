// Printed by tools/function_tables.py. Coefficients start with the constant term.
// clang-format off
#pragma once

#include "arithmetic/error_free.h"

namespace samebits {

// kCount coefficients, of which the first kHead are double-doubles.
template <int kCount, int kHead>
struct FinePolynomial {
  double lower, upper;  // the domain
  double error;         // absolute, of the approximation and its evaluation together
  double slope;         // bounds the function's derivative in and just around the domain
  double hi[kCount], lo[kHead];
};

// hi is the nearest double, and lo the nearest to the rest.
SB_TABLE DoubleDouble<double> kPi = {0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53};
SB_TABLE DoubleDouble<double> kInversePi = {0x1.45f306dc9c883p-2, -0x1.6b01ec5417056p-56};
SB_TABLE DoubleDouble<double> kHalfRootPi = {0x1.c5bf891b4ef6bp-1, -0x1.618f13eb7ca89p-55};
SB_TABLE DoubleDouble<double> kLogRootTwoPi = {0x1.d67f1c864beb5p-1, -0x1.65b5a1b7ff5dfp-55};
SB_TABLE DoubleDouble<double> kRootHalf = {0x1.6a09e667f3bcdp-1, -0x1.bdd3413b26456p-55};
SB_TABLE DoubleDouble<double> kLn2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
SB_TABLE DoubleDouble<double> kLog2E = {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56};
SB_TABLE DoubleDouble<double> kLog10E = {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57};
SB_TABLE DoubleDouble<double> kGeluLinear = {0x1.9884533d43651p+0, -0x1.cbc0d30ebfd15p-54};
SB_TABLE DoubleDouble<double> kGeluCubic = {0x1.2444f2a4d8b4bp-4, -0x1.6c843a29d1c7p-61};

// The first 23 bits of pi, and the rest, which is positive and below 2^-22.
constexpr double kPiHead = 0x1.921fb4p+1, kPiTail = 0x1.4442d18469899p-23;

// The polynomials for erfc take s = 1 / (t + shift) - centre.
constexpr double kErfcShift = 3.0, kErfcCentre = 0.2;
constexpr double kFineErfcShift = 4.0;
constexpr double kFineErfcCentre = 0.140625;

// Row b is 2^(32 b) 2/pi modulo 4, as four doubles whose sum is within 2^-210 of it.
SB_TABLE double kQuarterTurns[] =
    {0x1.45f306dc9c883p-1, -0x1.6b01ec5417056p-55, -0x1.6447e493ad4cep-109,
     0x1.e21c820ff28b2p-163, 0x1.27220a94fe13bp+1, -0x1.05c1596447e49p-53,
     -0x1.d6a66c3bc6fbep-108, -0x1.ae9c5421443aap-168, 0x1.fc2757d1f534ep+0,
     -0x1.1f924eb53361ep-55, 0x1.c820ff28b1d5fp-111, -0x1.443a9e48db91cp-168,
     0x1.f534ddc0db629p+0, 0x1.664f10e4107f9p-54, 0x1.163abdebbc562p-108,
     -0x1.236e4716f6c8bp-162, 0x1.b6c52b3278872p-1, 0x1.07f9458eaf7afp-58,
     -0x1.d4f246dc8e2dfp-115, 0x1.374b801924bbbp-170, 0x1.3c439041fe516p+0,
     0x1.d5ef5de2b0db9p-55, 0x1.1b8e909374b8p-110, 0x1.924bba8274648p-166, 0x1.fe5163abdebbcp+0,
     0x1.586dc91b8e909p-54, 0x1.ba5c00c925dd4p-109, 0x1.3a32439fc3bd6p-165, 0x1.ef5de2b0db923p+1,
     0x1.c74849ba5c00dp-53, -0x1.b688afb1736f2p-107, 0x1.fc3bd63962535p-161,
     0x1.b7246e3a424ddp+0, 0x1.700324977504fp-55, -0x1.cdbc603c429c7p-109,
     0x1.894d39f74411bp-163, 0x1.2126e97003249p+1, 0x1.dd413a32439fcp-53, 0x1.deb1cb129a73fp-108,
     -0x1.77dca0ad144bbp-164, 0x1.924bba8274648p-6, 0x1.cfe1deb1cb12ap-60,
     -0x1.63045df7282b4p-114, -0x1.44bb7b16638fep-168, 0x1.04e8c90e7f0efp+1,
     0x1.63962534e7dd1p-53, 0x1.1afa975da2427p-111, 0x1.338e04d68befdp-165, 0x1.fc3bd63962535p-1,
     -0x1.822efb9415a29p-57, 0x1.a24274ce38136p-111, -0x1.741037d8cdc54p-165,
     0x1.62534e7dd1047p-1, -0x1.0568a25dbd8b3p-55, -0x1.c7eca5d040df6p-111,
     -0x1.9b8a719f2b318p-166, 0x1.74411afa975dap+1, 0x1.213a671c09ad1p-54,
     0x1.f7e413991d63ap-108, -0x1.f2b3182d8dee8p-162, 0x1.2ebb4484e99c7p+0,
     0x1.35a2fbf209cc9p-59, -0x1.4e33e566305b2p-115, 0x1.08bf177bf2507p-169, 0x1.d338e04d68bfp-1,
     -0x1.bec66e29c67cbp-56, 0x1.9cfa4e422fc5ep-111, -0x1.036be27003b4p-167,
     0x1.5a2fbf209cc8fp+1, -0x1.38cf9598c16c7p-53, 0x1.17e2ef7e4a0ecp-110,
     0x1.ff897ffde0598p-164, 0x1.3991d63983534p+0, -0x1.82d8dee81d108p-54,
     -0x1.b5f13801da001p-110, 0x1.e05980fef2f12p-164, 0x1.835339f49c846p+0,
     -0x1.d1081b5f13802p-58, 0x1.2fffbc0b301fep-113, -0x1.a1dce94beb25cp-169,
     0x1.3908bf177bf25p-1, 0x1.d8ffc4bffef03p-59, -0x1.9fc04343b9d29p-114,
     -0x1.f592e092c9813p-168, 0x1.defc941d8ffc5p+1, -0x1.00043f4cfe022p-53,
     0x1.788c5ad05369p-107, -0x1.25930261b069fp-161, 0x1.8ffc4bffef02dp+1,
     -0x1.fc04343b9d298p-54, 0x1.4da3eda6cfd9ep-109, 0x1.3e584dba7a32p-163, 0x1.ef02cc07f7979p+1,
     -0x1.ce94beb25c126p-53, 0x1.b3f6793e584dcp-107, -0x1.61738132c3403p-161,
     0x1.f79788c5ad053p+1, 0x1.a3eda6cfd9e5p-53, -0x1.a7b24585ce04dp-107, 0x1.3cbfd45aea4f7p-161,
     0x1.ad05368fb69b4p+1, -0x1.30d834f648b0cp-56, 0x1.8fd9a797fa8b6p-110,
     -0x1.5b08a7028341dp-165, 0x1.b69b3f6793e58p+1, 0x1.36e9e8c7ecd3dp-53,
     -0x1.00ae9456c229cp-107, -0x1.41a0e84c2f8c6p-164, 0x1.93e584dba7a32p+1,
     -0x1.32c3402ba515bp-57, -0x1.14e050683a131p-114, 0x1.0739f78a5292fp-168,
     0x1.a7a31fb34f2ffp+1, 0x1.45aea4f758fd8p-53, -0x1.a0e84c2f8c608p-108,
     -0x1.d6b5b45650128p-162, 0x1.4f2ff516ba93ep+1, -0x1.4e050683a130cp-54,
     0x1.ce7de294a4baap-110, -0x1.404a04ee072a3p-164, 0x1.7527bac7ebe5fp+0,
     0x1.7b3d0739f78a5p-56, 0x1.497535fdafd89p-111, -0x1.ca8bdea7f33eep-170};

// (2^f - 1) / f, on [-0.5001, 0.5001], to a relative 2^-37.
SB_TABLE double kExp2[] =
    {0x1.62e42fef9cc3cp-1, 0x1.ebfbdff82a727p-3, 0x1.c6b08da71da6p-5, 0x1.3b2ab70ad7014p-7,
     0x1.5d87757c238f2p-10, 0x1.4308c708aee31p-13, 0x1.00c0fb54e0f1cp-16, 0x1.63b2f07a28632p-20};

// log((1 + z) / (1 - z)) / z, of z^2, on [0, 0.0295], to a relative 2^-44.
SB_TABLE double kLog[] =
    {0x1.fffffffffff0fp+0, 0x1.55555556745fp-1, 0x1.999996245fa44p-2, 0x1.24943b5e8ec94p-2,
     0x1.c61fd2b23bf64p-3, 0x1.91a39ed1ee2b7p-3};

// sin(r) / r, of r^2, on [0, 2.468], to a relative 2^-39.
SB_TABLE double kSin[] =
    {0x1.ffffffffffe3ap-1, -0x1.5555555543b75p-3, 0x1.11111109eccbep-7, -0x1.a019fd47dbed5p-13,
     0x1.71dcf7e3fbff6p-19, -0x1.ae043cd5fb4b3p-26, 0x1.52e4960f30f81p-33};

// atan(z) / z, of z^2, on [0, 0.172], to a relative 2^-37.
SB_TABLE double kAtan[] =
    {0x1.fffffffffe4eep-1, -0x1.5555554b7c3bp-2, 0x1.9999902633d67p-3, -0x1.24908c59fd19bp-3,
     0x1.c6cb7c1754e4dp-4, -0x1.704f42a16531dp-4, 0x1.1d8c161835a0fp-4, -0x1.340e75a9eaccp-5};

// erf(x) / x, of x^2, on [0, 1], to a relative 2^-37.
SB_TABLE double kErf[] =
    {0x1.20dd750428cb9p+0, -0x1.812746ade3c08p-2, 0x1.ce2f20a7415c6p-4, -0x1.b82cbae7577a7p-6,
     0x1.56588b32275a7p-8, -0x1.bfe158a7be278p-11, 0x1.f57e9cee106c1p-14, -0x1.d2b8522d6f7cbp-17,
     0x1.1c41ab6eec487p-20};

// erfc(t) exp(t^2) (t + shift), of s, on [-0.125981, 0.133444], to a relative 2^-37.
SB_TABLE double kErfc[] =
    {0x1.46e80e2275493p+0, 0x1.bdbd15b935f55p+2, 0x1.d0ffef591be7p+4, 0x1.67cfb2894b62fp+6,
     0x1.77233f91028c2p+7, 0x1.601ec215e238ep+7, -0x1.11486e8ae4511p+8, -0x1.dffa61fcb2228p+9,
     0x1.339bd1a3d010dp+7, 0x1.f84975c200fap+11, 0x1.23e811dcb5548p+9, -0x1.1cd9a7b906d6ap+14,
     -0x1.533e365f6beffp+10, 0x1.11ff50c7e66adp+16};

// erfinv(x) / x, of w - 2, where w = -log(1 - x^2), on [-2, 2], to a relative 2^-37.
SB_TABLE double kErfinv[] =
    {0x1.60912d1503da7p+0, 0x1.ff8666bb14eafp-3, -0x1.01f7f08bbbf1bp-9, -0x1.bb9627a88aacap-10,
     0x1.c4dac822b6e42p-13, 0x1.fcca257060662p-18, -0x1.4721dec6811f3p-18, 0x1.544e2934bc6f8p-22,
     0x1.292f201e1df09p-24, -0x1.bae438d0df6adp-27, -0x1.50a77c57560d8p-32,
     0x1.40c26bf0d92e5p-32, -0x1.952553026e33p-37, -0x1.1739a4073ae93p-38};

// erfinv(x) / x, of 1/sqrt(w) - 1/4, where w = -log(1 - x^2), on [-0.084, 0.25], to a relative 2^-37.
SB_TABLE double kErfinvTail[] =
    {0x1.eb7e0914cf2b1p+1, -0x1.026e265c493b4p+4, 0x1.03b86943807dfp+6, -0x1.017377d5a5d17p+8,
     0x1.00e182b7e62e4p+10, -0x1.ff16a7f34269cp+11, 0x1.01d83a8ec560ep+14, -0x1.ff0670ece2ebp+15,
     0x1.f893095e209abp+17, -0x1.0644caf786846p+20, 0x1.0801e43973318p+22,
     -0x1.d6b899010d8f8p+23, 0x1.ca06b58656ff7p+25, -0x1.299a5e4e5078fp+28,
     0x1.68059dd0c1f4fp+30, -0x1.211fa34fbebd3p+32, 0x1.c765d542682fcp+32, 0x1.1649ea225f0b2p+32,
     -0x1.51828652d1f71p+35, 0x1.2a41ae05ac8f7p+36, -0x1.7af51b88ccc19p+35};

// z (lgamma(z) - (z - 1/2) log z + z - log(2 pi) / 2), of z^-2, on [0, 0.0157], to a relative 2^-40.
SB_TABLE double kLgamma[] =
    {0x1.5555555555472p-4, -0x1.6c16c155fcdf1p-9, 0x1.a01950bbe5f28p-11, -0x1.3796d428e48abp-11,
     0x1.94ee701544344p-11};

// z^2 (log z - 1 / (2 z) - digamma(z)), of z^-2, on [0, 0.0157], to a relative 2^-40.
SB_TABLE double kDigamma[] =
    {0x1.5555555554bc9p-4, -0x1.111110d598d0dp-7, 0x1.040f52cdbd5c3p-8, -0x1.1068d2a74adbcp-8,
     0x1.bf26f88a78108p-8};

// expm1(r) / r
SB_TABLE FinePolynomial<14, 6> kFineExp = {
    -0x1.62eb1c432ca58p-2, 0x1.62eb1c432ca58p-2, 0x1.cp-74, 0x1.6p-1,
    {0x1p+0, 0x1p-1, 0x1.5555555555555p-3, 0x1.5555555555555p-5, 0x1.1111111111113p-7,
     0x1.6c16c16c16c18p-10, 0x1.a01a01a0185b4p-13, 0x1.a01a01a0192e8p-16, 0x1.71de3a5f3babfp-19,
     0x1.27e4fb7c71607p-22, 0x1.ae641aa007362p-26, 0x1.1eed7110f64cbp-29, 0x1.61d98e8833025p-33,
     0x1.944c73035cacap-37},
    {0x1.467db28f07b3ep-75, 0x1.466f583ce3d22p-79, 0x1.54513c0d8e6b5p-57, 0x1.551451dd0b07dp-59,
     0x1.72aa4825101acp-62, -0x1.7febe4ed78edep-65}};

// log((1 + z) / (1 - z)) / z, of z^2
SB_TABLE FinePolynomial<12, 5> kFineLog = {
    0x0p+0, 0x1.e353f7ced9168p-6, 0x1.dp-81, 0x1.8p-1,
    {0x1p+1, 0x1.5555555555555p-1, 0x1.999999999999ap-2, 0x1.2492492492493p-2,
     0x1.c71c71c71c4dfp-3, 0x1.745d1745ec623p-3, 0x1.3b13b12e41067p-3, 0x1.11111514c89bep-3,
     0x1.e1e0356728cep-4, 0x1.af633bbe30f1p-4, 0x1.8101ea3a590efp-4, 0x1.a3e90b35f83e8p-4},
    {-0x1.8358417aad8d6p-88, 0x1.5555722e716ebp-55, -0x1.9b05978f3a25fp-56,
     0x1.4eef836d39989p-57, 0x1.638dd3603b66dp-57}};

// sin(r) / r, of r^2
SB_TABLE FinePolynomial<9, 4> kFineSin = {
    0x0p+0, 0x1.3be76c8b43958p-1, 0x1.3p-74, 0x1.7p-3,
    {0x1p+0, -0x1.5555555555555p-3, 0x1.1111111111111p-7, -0x1.a01a01a01a014p-13,
     0x1.71de3a556bb7ap-19, -0x1.ae64567d9d0dap-26, 0x1.61245ede42a73p-33,
     -0x1.ae7b753fdb7e7p-41, 0x1.91e5a01653b22p-49},
    {-0x1.f3c2315352e98p-81, -0x1.555354c324f9ep-57, 0x1.f6dcfe396b167p-64,
     -0x1.860039a7458b2p-67}};

// cos(r), of r^2
SB_TABLE FinePolynomial<9, 5> kFineCos = {
    0x0p+0, 0x1.3be76c8b43958p-1, 0x1.ap-76, 0x1.2p-1,
    {0x1p+0, -0x1p-1, 0x1.5555555555555p-5, -0x1.6c16c16c16c09p-10, 0x1.a01a01a018446p-16,
     -0x1.27e4fb7580aedp-22, 0x1.1eed8c326bac5p-29, -0x1.9392cc3dec708p-37, 0x1.aa9b86a1d1edcp-45},
    {-0x1.28866e409222ep-76, 0x1.3020a5c197153p-68, 0x1.3ba8d21df20a9p-59,
     -0x1.9dd0c066b79ddp-64, 0x1.dda6db1fe5386p-70}};

// atan(z) / z, of z^2
SB_TABLE FinePolynomial<16, 7> kFineAtan = {
    0x0p+0, 0x1.604189374bc6ap-3, 0x1.5p-74, 0x1.7p-2,
    {0x1p+0, -0x1.5555555555555p-2, 0x1.9999999999999p-3, -0x1.2492492492479p-3,
     0x1.c71c71c71b2b1p-4, -0x1.745d174581d5ap-4, 0x1.3b13b12e5156dp-4, -0x1.11110fa69da27p-4,
     0x1.e1e1a84d97b1cp-5, -0x1.af2514537033bp-5, 0x1.85f3b73fd043ap-5, -0x1.6302cf61b3399p-5,
     0x1.40bd05888f48p-5, -0x1.11724de394b88p-5, 0x1.7f30b1d8139b9p-6, -0x1.38be832175223p-7},
    {-0x1.7959388fe7ae1p-79, -0x1.55330b049dac1p-56, 0x1.e1cd1e2cde1cep-57,
     0x1.5743e53246634p-59, 0x1.978fbc853acf8p-59, 0x1.7c3011c9cc93dp-58, 0x1.9a04e1a665b15p-60}};

// erf(x) / x, of x^2
SB_TABLE FinePolynomial<15, 9> kFineErf = {
    0x0p+0, 0x1p+0, 0x1.7p-74, 0x1.ap-2,
    {0x1.20dd750429b6dp+0, -0x1.812746b0379e7p-2, 0x1.ce2f21a042be2p-4, -0x1.b82ce31288b47p-6,
     0x1.565bcd0e6a2eep-8, -0x1.c02db40035f1ep-11, 0x1.f9a326f7ac5b1p-14, -0x1.f4d25bf9af03ap-17,
     0x1.b9e6c38e5cf3dp-20, -0x1.5f73c3bf14b91p-23, 0x1.fcbb312b48443p-27,
     -0x1.517ce02f1265fp-30, 0x1.9a0fcb5e22c5bp-34, -0x1.b40e7abf9fp-38, 0x1.3c01fd3a74542p-42},
    {0x1.1ae380933e55ep-56, 0x1.eea151a4fdd9dp-57, -0x1.7b94f693a4177p-58,
     -0x1.24b0fd56d7c59p-60, 0x1.f8ef42650a443p-62, 0x1.65171e8bb7fa2p-65, 0x1.78be7948671ffp-68,
     -0x1.eb891c001a515p-71, 0x1.0c6c43cff4209p-74}};

// erfc(t) exp(t^2) (t + shift), of s
SB_TABLE FinePolynomial<30, 16> kFineErfc = {
    -0x1.bec9e48ae6f72p-4, 0x1.c0418d694e6b8p-4, 0x1.fp-75, 0x1.ep+5,
    {0x1.3b35b725c71c9p+0, 0x1.32b1220caf334p+3, 0x1.02bfff5f3fe78p+6, 0x1.792f364cf2bb8p+8,
     0x1.d671b460d55aap+10, 0x1.eccbcbc66a155p+12, 0x1.a267a16203109p+14, 0x1.0a65e66cf4bbbp+16,
     0x1.8c9813f768f8ap+16, -0x1.cb1666b388e8p+15, -0x1.69f6ccee511b5p+19,
     -0x1.4840e7f459db8p+20, 0x1.0d0639f1bc046p+21, 0x1.90cef5b47b3e2p+23, 0x1.5098855fbdc01p+21,
     -0x1.73749fc01f3e6p+26, -0x1.b491313d4c2ecp+26, 0x1.598e40863c8acp+29,
     0x1.430bed83723e2p+30, -0x1.65ff140886203p+32, -0x1.8725c80765efap+33,
     0x1.aa5e342360eeep+35, 0x1.a820ee62b067ep+36, -0x1.1a8e157ca2bc8p+39, -0x1.89597670c452p+39,
     0x1.7d7474d85b821p+42, 0x1.09523b9019c2p+42, -0x1.bd1fd1d7936ap+45, -0x1.53974a9aa1b66p+43,
     0x1.3a577dfff31f9p+48},
    {0x1.55842a45a1ac3p-57, 0x1.289e968273aa5p-53, -0x1.7f74a17bd036fp-48, 0x1.2adf04dcdb75ap-46,
     0x1.b6ec9549f9168p-45, 0x1.c51ba84358a95p-42, 0x1.950d8cec9a5cep-40, 0x1.180c58af4de2dp-42,
     -0x1.24f41f225c2c2p-39, 0x1.e1bd5b1cc4aedp-40, -0x1.5c913392dce72p-35,
     0x1.9799e49c5d4a1p-34, -0x1.0ce4370230463p-35, 0x1.ea18248c6f59ap-32,
     -0x1.57575ccd152adp-33, 0x1.453c627999c92p-29}};

// z (lgamma(z) - (z - 1/2) log z + z - log(2 pi) / 2), of z^-2
SB_TABLE FinePolynomial<11, 3> kFineLgamma = {
    0x0p+0, 0x1.013a92a305532p-6, 0x1.cp-81, 0x1.9p-9,
    {0x1.5555555555555p-4, -0x1.6c16c16c16c17p-9, 0x1.a01a01a019f8fp-11, -0x1.38138137f16a5p-11,
     0x1.b951e26cee05dp-11, -0x1.f6aae513ae9fdp-10, 0x1.a412bd5d6f76p-8, -0x1.e34054423a94bp-6,
     0x1.66b8cd252a042p-3, -0x1.280a271fc12f8p+0, 0x1.66cebb5120e29p+2},
    {0x1.5555537ac409ep-58, 0x1.08462ba9c5f44p-63, -0x1.fda7335fa3156p-65}};

// z^2 (log z - 1 / (2 z) - digamma(z)), of z^-2
SB_TABLE FinePolynomial<11, 3> kFineDigamma = {
    0x0p+0, 0x1.013a92a305532p-6, 0x1.bp-77, 0x1.3p-7,
    {0x1.5555555555555p-4, -0x1.1111111111111p-7, 0x1.041041041029ep-8, -0x1.11111110b687p-8,
     0x1.f07c1e514d74fp-8, -0x1.5995636911963p-6, 0x1.554b4ea0ff1b3p-4, -0x1.c4af55a951765p-2,
     0x1.7a8bf3614f9c9p+1, -0x1.554ed10f9ec1cp+4, 0x1.b4af397bbbd6bp+6},
    {0x1.55552dfbdf146p-58, 0x1.756d1d1b32786p-67, -0x1.31df37437616ep-65}};

}  // namespace samebits
