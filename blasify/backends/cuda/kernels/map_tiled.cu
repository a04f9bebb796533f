// A Map whose inputs do not all lie in the output's order.
//
// The x axes are the output's fastest, and the y axes are the fastest of the STAGED inputs. A
// block reads a tile of those inputs along y into shared memory, and writes along x. Where both
// sides begin with the same short axis, RUN is its extent, and it is the first of the x axes.

constexpr int PITCH = RUN * (TILE_X / RUN | 1);  // an odd number of runs avoids bank conflicts
constexpr int LOADS = (TILE_X * TILE_Y / LOAD_VECTOR + THREADS - 1) / THREADS;
constexpr int STORES = (TILE_X * TILE_Y / VECTOR + THREADS - 1) / THREADS;
typedef decltype(Parameters().x.at(0)) offsets_t;

struct Tile {
  const offsets_t *x_offsets, *y_offsets;
  int x_count, y_count;

  // LOAD_VECTOR suits only the staged inputs, so this must not be compiled for the others.
  template <int ACCESS, class Pointer, class T> FUNCTION void stage_if_asked(Pointer array, int number, T* tile) const {
    if constexpr (ACCESS == STAGED) stage(array, number, tile);
  }

  template <class Pointer, class T> FUNCTION void stage(Pointer array, int number, T* tile) const {
    // A column is the RUN * TILE_Y elements that are neighbours in the input.
    constexpr int COLUMN = RUN * TILE_Y / LOAD_VECTOR;
    Vector<T, LOAD_VECTOR> loaded[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const unsigned slot = threadIdx.x + i * THREADS, along = slot % COLUMN * LOAD_VECTOR;
      const int x = slot / COLUMN * RUN + along % RUN, y = along / RUN;
      if (x < x_count && y < y_count) {
        loaded[i] = fetch<ALIGNED, LOAD_VECTOR>(array + (x_offsets[x].of[number] + y_offsets[y].of[number]), 1);
      }
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const unsigned slot = threadIdx.x + i * THREADS, along = slot % COLUMN * LOAD_VECTOR;
      const int x = slot / COLUMN * RUN;
      if (x < x_count && int(along / RUN) < y_count) {
#pragma unroll
        for (int lane = 0; lane < LOAD_VECTOR; ++lane) {
          tile[(along + lane) / RUN * PITCH + x + (along + lane) % RUN] = loaded[i].at[lane];
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) map_tiled(const Parameters p) {
  __shared__ offsets_t x_offsets[TILE_X], y_offsets[TILE_Y];
  index_t block = blockIdx.x;
  const index_t fast = p.fast_tiles.take(block), slow = p.slow_tiles.take(block);
  const index_t first_x = (p.y_is_fast ? slow : fast) * TILE_X, first_y = (p.y_is_fast ? fast : slow) * TILE_Y;
  for (int i = threadIdx.x; i < TILE_X + TILE_Y; i += THREADS) {
    if (i < TILE_X) x_offsets[i] = p.x.at(first_x + i) + p.rest.at(block);
    else y_offsets[i - TILE_X] = p.y.at(first_y + (i - TILE_X));
  }
  const Tile tile = {x_offsets, y_offsets, int(op::minimum<index_t>(p.x.size - first_x, TILE_X)),
                     int(op::minimum<index_t>(p.y.size - first_y, TILE_Y))};
  __syncthreads();

#define STAGE(number, T, ACCESS)                                   \
  __shared__ T staged##number[ACCESS == STAGED ? TILE_Y * PITCH : 1]; \
  tile.stage_if_asked<ACCESS>(FIRST##number, number, staged##number);
  EACH_INPUT(STAGE)

  Inputs<VECTOR> inputs[STORES];
  const auto x_of = [](int i) { return int((threadIdx.x + i * THREADS) % (TILE_X / VECTOR) * VECTOR); };
  const auto y_of = [](int i) { return int((threadIdx.x + i * THREADS) / (TILE_X / VECTOR)); };
#pragma unroll
  for (int i = 0; i < STORES; ++i) {
    const int x = x_of(i), y = y_of(i);
    if (x < tile.x_count && y < tile.y_count) inputs[i].load(p, x_offsets[x] + y_offsets[y], p.x.stride[0]);
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < STORES; ++i) {
    const int x = x_of(i), y = y_of(i);
    if (x < tile.x_count && y < tile.y_count) {
#define UNSTAGE(number, T, ACCESS) \
  if (ACCESS == STAGED) inputs[i].x##number.at[lane] = staged##number[y * PITCH + x + lane];
#pragma unroll
      for (int lane = 0; lane < VECTOR; ++lane) { EACH_INPUT(UNSTAGE) }
      store(ARRAY(out_t, 0) + (x_offsets[x].of[0] + y_offsets[y].of[0]), inputs[i].evaluate_all(p));
    }
  }
}
