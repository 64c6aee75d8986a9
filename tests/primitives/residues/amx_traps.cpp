// Runs AMX's instructions on a processor that lacks them, by decoding each one that traps. It
// follows Intel's instruction set reference, and ends the process where the hardware would fault.
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>

extern "C" {
std::atomic<int64_t> products, configured;    // the threads that have not released their tiles
std::atomic<int64_t> first_fault{INT64_MAX};  // the products from this one on are wrong
}

namespace {

struct State {
  uint8_t palette, start_row, reserved[14];
  uint16_t bytes[16];
  uint8_t rows[16];
  int8_t tiles[8][16][64];
};
thread_local State state;

void require(bool condition) {
  if (!condition) _exit(99);
}

int used(int tile) {
  require(state.palette == 1 && tile < 8 && state.rows[tile] != 0);
  return tile;
}

void configure(const void* from) {
  configured += state.palette == 0;
  state = {};
  memcpy(&state, from, 64);
  require(state.palette == 1 && state.start_row == 0);
  for (uint8_t byte : state.reserved) require(byte == 0);
  for (int i = 0; i < 16; ++i) {
    require(state.bytes[i] <= (i < 8 ? 64 : 0) && state.rows[i] <= (i < 8 ? 16 : 0));
    require((state.bytes[i] == 0) == (state.rows[i] == 0));
  }
}

void multiply(int c, int a, int b) {
  require(c != a && c != b && a != b && state.rows[c] == state.rows[a]);
  require(state.bytes[c] == state.bytes[b] && state.bytes[a] == 4 * state.rows[b]);
  for (int m = 0; m < state.rows[c]; ++m) {
    int32_t sums[16];
    memcpy(sums, state.tiles[c][m], 64);
    for (int k = 0; k < state.bytes[a]; ++k) {
      for (int n = 0; n < state.bytes[c] / 4; ++n) {
        sums[n] += state.tiles[a][m][k] * state.tiles[b][k / 4][4 * n + k % 4];
      }
    }
    sums[5] += products >= first_fault && m == 9;
    memcpy(state.tiles[c][m], sums, 64);
  }
  ++products;
}

void emulate(int, siginfo_t*, void* context) {
  greg_t* saved = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  constexpr int kRegisters[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
  const auto* code = reinterpret_cast<const uint8_t*>(saved[REG_RIP]);
  require(code[0] == 0xc4 && (code[1] & 31) == 2 && (code[2] & 0x84) == 0);  // VEX.128.0F38.W0
  const int high = ~code[1] >> 5, third = ~code[2] >> 3 & 15,
            operation = code[3] << 4 | (code[2] & 3);
  const int mode = code[4] >> 6, tile = (code[4] >> 3 & 7) | (high & 4) << 1, rm = code[4] & 7;
  code += 5;

  int64_t base = 0, stride = 0;
  if (mode != 3) {
    const int sib = rm == 4 ? *code++ : 0x20 | rm, index = (sib >> 3 & 7) | (high & 2) << 2;
    const bool has_base = mode != 0 || (sib & 7) != 5;
    if (index != 4) stride = saved[kRegisters[index]] << (sib >> 6);
    int32_t displacement = mode == 1 ? static_cast<int8_t>(*code++) : 0;
    if (mode == 2 || !has_base) memcpy(&displacement, code, 4), code += 4;
    base = has_base  ? saved[kRegisters[(sib & 7) | (high & 1) << 3]]
           : rm == 5 ? reinterpret_cast<int64_t>(code)
                     : 0;
    base += displacement;
  }
  const auto row = [&](int i) { return reinterpret_cast<void*>(base + i * stride); };

  if (operation == 0x490 && mode != 3) {  // ldtilecfg
    configure(row(1));
  } else if (operation == 0x491) {  // sttilecfg
    memcpy(row(1), &state, 64);
  } else if (operation == 0x490) {  // tilerelease
    configured -= state.palette;
    state = {};
  } else if (operation == 0x493) {  // tilezero
    memset(state.tiles[used(tile)], 0, 1024);
  } else if (operation == 0x4b3 || operation == 0x4b1) {  // tileloadd, tileloaddt1
    for (int i = 0; i < state.rows[used(tile)]; ++i)
      memcpy(state.tiles[tile][i], row(i), state.bytes[tile]);
  } else if (operation == 0x4b2) {  // tilestored
    for (int i = 0; i < state.rows[used(tile)]; ++i)
      memcpy(row(i), state.tiles[tile][i], state.bytes[tile]);
  } else {  // tdpbssd
    require(operation == 0x5e3);
    multiply(used(tile), used(rm), used(third));
  }
  saved[REG_RIP] = reinterpret_cast<greg_t>(code);
}

}  // namespace

// As another library would, between two products.
extern "C" void load_configuration(const void* from) { configure(from); }
extern "C" void store_configuration(void* to) { memcpy(to, &state, 64); }

extern "C" void install() {
  struct sigaction action = {};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, nullptr);
}
