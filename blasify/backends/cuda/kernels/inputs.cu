// The arrays that the expression reads, N neighbouring elements at a time.
// Array 0 is the output; EACH_INPUT names the others with their types and ways of access.
// FIRST and a number is a pointer to an array's first element, or an Iota or a Padded in its place.

template <int N> struct Inputs {
#define MEMBER(number, T, ACCESS) Vector<T, N> x##number;
  EACH_INPUT(MEMBER)

  template <int COUNT> FUNCTION void load(const Parameters& p, Offsets<COUNT> at, Offsets<COUNT> step) {
#define LOAD(number, ACCESS, first) \
  if (ACCESS != STAGED) x##number = fetch<ACCESS, N>(first + at.of[number], step.of[number]);
#define LOAD_GUARDED(number, T, ACCESS) LOAD(number, ACCESS, FIRST##number)
#define LOAD_UNGUARDED(number, T, ACCESS) LOAD(number, ACCESS, unguarded(FIRST##number))
#define INSIDE(number, T, ACCESS) &(ACCESS == STAGED || inside<ACCESS, N>(FIRST##number + at.of[number], step.of[number]))
    // One branch serves all the guards, so that no load waits for the one before.
    if ((N > 1) EACH_INPUT(INSIDE)) { EACH_INPUT(LOAD_UNGUARDED) }
    else { EACH_INPUT(LOAD_GUARDED) }
  }

  FUNCTION out_t evaluate(const Parameters& p, int lane, value_t value = {}) const {
#define ARGUMENT(number, T, ACCESS) , x##number.at[lane]
    return expression(p, value EACH_INPUT(ARGUMENT));
  }

  FUNCTION Vector<out_t, N> evaluate_all(const Parameters& p) const {
    Vector<out_t, N> results;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) results.at[lane] = evaluate(p, lane);
    return results;
  }
};

// Runs the expression on one value, and stores the result.
template <int COUNT> FUNCTION void finish(const Parameters& p, Offsets<COUNT> at, value_t value) {
  Inputs<1> inputs;
  inputs.load(p, at, at);
  write(ARRAY(out_t, 0) + at.of[0], inputs.evaluate(p, 0, value));
}

// The same for N values that are one aligned vector of the output.
template <int N, int COUNT>
FUNCTION void finish(const Parameters& p, Offsets<COUNT> at, Offsets<COUNT> step, const value_t* values) {
  Inputs<N> inputs;
  inputs.load(p, at, step);
  Vector<out_t, N> results;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) results.at[lane] = inputs.evaluate(p, lane, values[lane]);
  store(ARRAY(out_t, 0) + at.of[0], results);
}
