// The elements of one array that a thread of a Sweep holds: ROWS rows, by UNROLL vectors if the
// array IS_LONG, which is to say that it moves along the reduced axes.

constexpr int KEPT_VECTOR = VECTOR_ALONG_TERMS ? 1 : VECTOR, TERM_VECTOR = VECTOR / KEPT_VECTOR;
// The terms from one of a thread's vectors to the next, and from one trip to the next. With SCANS
// each warp takes a run of its own.
#define STRIDE int((SCANS ? IN_WARP : REDUCED_THREADS) * TERM_VECTOR)
#define TRIP (UNROLL * int(REDUCED_THREADS * TERM_VECTOR))
typedef decltype(Parameters().kept.at(0)) offsets_t;

#define EACH(name, count) _Pragma("unroll") for (int name = 0; name < (count); ++name)

// Has a value worked out by this point, so that the stores that fill a sector follow one another.
template <class T> FUNCTION void pin(T value) {
  uint32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  EACH(i, (sizeof(T) + 3) / 4) asm volatile("" ::"r"(words[i]) : "memory");
}

// Has a pointer worked out once. Otherwise the compiler takes its sum apart at every access.
// Through such a pointer, though, vectors and complex numbers would be stored word by word.
template <class Pointer> FUNCTION Pointer whole(Pointer first) { return first; }
#if (RUN_TIME_BLOCK && VECTOR == 1 || CHAINED) && defined(__CUDA_ARCH__)
template <class T> constexpr bool is_complex = false;
template <class T> constexpr bool is_complex<Complex<T>> = true;
template <class T> FUNCTION T* whole(T* first) {
  if constexpr (!is_complex<T>) {
    asm volatile("" : "+l"(first));
    __builtin_assume(__isGlobal(first));
  }
  return first;
}
#endif

// After a scan the compiler would store some vectors word by word.
template <int N, class T> FUNCTION void store_whole(T* first, Vector<T, N> values) {
  if constexpr (SCANS && sizeof(values) > 4) {
    typename Word<sizeof(values)>::type word;
    memcpy(&word, &values, sizeof(word));
    __stwb(reinterpret_cast<decltype(word)*>(first), word);
  } else {
    store(first, values);
  }
}

// Strides of 0 and 1 are known to the compiler, which then folds offsets into its loads.
constexpr int ANY = -1;

// STEP is the stride within a vector, which moves in aligned pieces of PIECE elements. TERM_STEP is
// the stride along the last reduced axis. A SHARED array is the same for all of a thread's rows.
template <class Pointer, class T, int NUMBER, int PIECE, int STEP, int TERM_STEP, bool IS_LONG, bool SHARED, bool STREAM>
struct Share {
  static constexpr int HEIGHT = SHARED ? 1 : ROWS, WIDTH = STEP ? VECTOR : 1;
  static constexpr bool IS_AIMED = (RUN_TIME_BLOCK || CHAINED) && IS_LONG && TERM_RANK == 1;  // at the thread's first term
  Pointer first[HEIGHT];
  T values[HEIGHT][IS_LONG ? UNROLL : 1][WIDTH];

  static FUNCTION offset_t term_step(const Parameters& p) { return TERM_STEP != ANY ? TERM_STEP : p.terms.stride[0].of[NUMBER]; }

  FUNCTION void aim(const Parameters& p, Pointer start, const offsets_t* rows, index_t k) {
    const offset_t term = IS_AIMED ? offset_t(k) * term_step(p) : 0;
    EACH(row, HEIGHT) first[row] = whole(start + (rows[row].of[NUMBER] + term));
  }

  FUNCTION T& at(int row, int u, int lane) { return values[SHARED ? 0 : row][IS_LONG ? u : 0][STEP ? lane : 0]; }

  FUNCTION Pointer address(const Parameters& p, int row, index_t k, int u, int lane) const {
    const offset_t step = STEP != ANY ? STEP : (VECTOR_ALONG_TERMS ? p.terms.stride[0] : p.kept.stride[0]).of[NUMBER];
    const Pointer start = !IS_LONG        ? first[row]
                          : TERM_RANK > 1 ? first[row] + p.terms.at(k + u * STRIDE).of[NUMBER]
                          : IS_AIMED      ? first[row] + int64(STRIDE * term_step(p)) * u
                                          : first[row] + offset_t(k) * term_step(p) + u * STRIDE * term_step(p);
    return start + lane * step;
  }

  FUNCTION void load(const Parameters& p, index_t k, int u) {
    EACH(row, HEIGHT) EACH(piece, WIDTH / PIECE) {
      const auto loaded = fetch<STREAM ? STREAMED : ALIGNED, PIECE>(address(p, row, k, u, piece * PIECE), 1);
      EACH(lane, PIECE) at(row, u, piece * PIECE + lane) = loaded.at[lane];
    }
  }

  FUNCTION void prefetch(const Parameters& p, index_t k, index_t terms) const {
    EACH(row, HEIGHT) {
      const Pointer later = whole(address(p, row, k, 0, 0) + offset_t(terms) * term_step(p));
      EACH(u, UNROLL) prefetch_to_l2(later + int64(STRIDE * term_step(p)) * u);
    }
  }

  // A scan may take any values past the end of a row, since no result follows them. To choose
  // others after the loads would take a predicate for each, and so hold up the later loads.
  FUNCTION void blank(int u) {
    EACH(row, HEIGHT) EACH(lane, WIDTH) at(row, u, lane) = T{};
  }

  FUNCTION void save(const Parameters& p, int row, index_t k, int u) {
    if (WIDTH > PIECE) EACH(lane, WIDTH) pin(at(row, u, lane));
    EACH(piece, WIDTH / PIECE) {
      Vector<T, PIECE> results;
      EACH(lane, PIECE) results.at[lane] = at(row, u, piece * PIECE + lane);
      store_whole(address(p, row, k, u, piece * PIECE), results);
    }
  }
};
