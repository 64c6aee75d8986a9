// The switch between mutants. All of them are compiled into one library, and one is chosen at a
// time.
#pragma once

extern "C" {
__attribute__((visibility("default"))) inline long long mutation_chosen = -1;
__attribute__((visibility("default"))) inline double mutation_factor = 1;
}

template <class T>
inline T mutation_scaled(long long number, T value) {
  return number == mutation_chosen ? T(value * mutation_factor) : value;
}

// Braces evaluate the original first, so the replacement sees what that wrote.
template <class T, class U>
struct MutationChoice {
  T original;
  U replacement;

  T of(long long number) const { return number == mutation_chosen ? T(replacement) : original; }
};
template <class T, class U>
MutationChoice(T, U) -> MutationChoice<T, U>;
