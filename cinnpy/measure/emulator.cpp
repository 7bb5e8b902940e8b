// Runs the blocks of a kernel one after another, with each thread as a fiber.
// Usage: emulator forward|backward CASE ARRAY_FILE...
//
// A thread runs until it must wait. Without a barrier, one of the two orders lets a reader go
// before its writer. Every array touches unmapped memory, at its start when going forward and at
// its end when going backward, so that a stray access of even one cell faults.
//
// An asynchronous copy may land at any time up to its wait. So it spoils its destination at once,
// and lands only at the wait. Whoever reads there in between, too late or too early, gets a NaN.
#include <fcntl.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "emulator_ptx.h"

Dim3 threadIdx, blockIdx, blockDim;
unsigned char (*emulator_shared)[];

namespace {

constexpr long FENCE = 1L << 32, STACK = 1 << 17;
enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };
struct Copy { void* to; int bytes, group; char data[16]; };
struct Thread {
  ucontext_t context;
  State state;
  char offered[2][64];  // In turns, so that a fast lane's next offer spares what slow ones still need.
  int offers, commits;
  std::vector<Copy> copies;
};
struct Array { char* start; long bytes; };

bool backward;
std::vector<Thread> threads;
std::vector<Array> fenced;
std::vector<char*> arguments;
ucontext_t scheduler;
const Launch* running;
int current;

char* reserve(long bytes, int access) {
  void* memory = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) emulator_fail("the emulator ran out of address space");
  return (char*)memory;
}

char* between_fences(long bytes) {
  const long page = getpagesize(), whole = (bytes + page - 1) / page * page;
  char* start = reserve(whole + 2 * FENCE, PROT_NONE) + FENCE;
  mprotect(start, whole, PROT_READ | PROT_WRITE);
  fenced.push_back({backward ? start + whole - bytes : start, bytes});
  return fenced.back().start;
}

void wait(State state) {
  threads[current].state = state;
  swapcontext(&threads[current].context, &scheduler);
}

// Shows a value to the rest of the warp, and waits for theirs. Returns where in `offered` they are.
int offer(const void* value, int bytes) {
  const int turn = threads[current].offers++ % 2;
  memcpy(threads[current].offered[turn], value, bytes);
  wait(AT_SHUFFLE);
  return turn;
}

int first_of_whole_warp() {
  const int first = current - current % warp_size;
  if (first + warp_size > (int)threads.size()) emulator_fail("an instruction needs a whole warp");
  return first;
}

void thread_main() {
  running->kernel(arguments.data());
  threads[current].state = DONE;
}

// Lets the threads from `first` to before `last` go on, if all of them wait in this state.
bool release(int first, int last, State state) {
  for (int t = first; t < last; ++t)
    if (threads[t].state != state) return false;
  for (int t = first; t < last; ++t) threads[t].state = READY;
  return true;
}

void run_block(char* stacks) {
  const int count = threads.size(), warps = (count + warp_size - 1) / warp_size;
  for (int t = 0; t < count; ++t) {
    getcontext(&threads[t].context);
    threads[t].context.uc_stack = {stacks + t * STACK, 0, STACK};
    threads[t].context.uc_link = &scheduler;
    threads[t].state = READY;
    threads[t].offers = threads[t].commits = 0;
    threads[t].copies.clear();
    makecontext(&threads[t].context, thread_main, 0);
  }
  do {
    for (int w = 0; w < warps; ++w) {
      const int first = (backward ? warps - 1 - w : w) * warp_size, last = min(first + warp_size, count);
      do {
        for (int lane = first; lane < last; ++lane) {
          current = backward ? first + last - 1 - lane : lane;
          const unsigned row = current / blockDim.x;
          threadIdx = {current % blockDim.x, row % blockDim.y, row / blockDim.y};
          if (threads[current].state == READY) swapcontext(&scheduler, &threads[current].context);
        }
      } while (release(first, last, AT_SHUFFLE));
    }
  } while (release(0, count, AT_BARRIER));
  if (!release(0, count, DONE)) emulator_fail("some threads never reach a barrier or a shuffle");
}

void run(const Launch& launch) {
  running = &launch;
  blockDim = launch.block;
  threads.resize(blockDim.x * blockDim.y * blockDim.z);
  char* stacks = reserve(threads.size() * STACK, PROT_READ | PROT_WRITE);
  char* shared = between_fences(launch.shared_bytes);
  emulator_shared = (unsigned char (*)[])shared;
  const Dim3 grid = launch.grid;
  const unsigned long blocks = 1UL * grid.x * grid.y * grid.z;
  for (unsigned long number = 0; number < blocks; ++number) {
    const unsigned long b = backward ? blocks - 1 - number : number;
    blockIdx = {unsigned(b % grid.x), unsigned(b / grid.x % grid.y), unsigned(b / grid.x / grid.y)};
    memset(shared, 0xff, launch.shared_bytes);
    run_block(stacks);
  }
}

}  // namespace

void emulator_fail(const char* cause) {
  fputs(cause, stderr);
  _exit(1);
}

void __syncthreads() { wait(AT_BARRIER); }

void emulator_shuffle(void* value, int bytes, int lane_mask) {
  if (lane_mask >= warp_size || (current ^ lane_mask) >= (int)threads.size())
    emulator_fail("a shuffle with a lane that does not exist");
  const int turn = offer(value, bytes);
  memcpy(value, threads[current ^ lane_mask].offered[turn], bytes);
}

void emulator_mma(const int factors[6], bool is_bfloat16, float sums[4]) {
  float values[12];  // A lane's 8 of the left matrix, and its 4 of the right.
  for (int i = 0; i < 12; ++i)
    values[i] = is_bfloat16 ? float(((__nv_bfloat16*)factors)[i]) : ((__half*)factors)[i].value;
  const int lane = current % warp_size, first = first_of_whole_warp(), turn = offer(values, sizeof values);
  float left[16][16], right[16][8];
  for (int other = 0; other < warp_size; ++other) {
    memcpy(values, threads[first + other].offered[turn], sizeof values);
    for (int i = 0; i < 8; ++i) left[left_cell(other, i).row][left_cell(other, i).column] = values[i];
    for (int i = 0; i < 4; ++i) right[right_cell(other, i).row][right_cell(other, i).column] = values[8 + i];
  }
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < 16; ++k) sums[i] += left[sum_cell(lane, i).row][k] * right[k][sum_cell(lane, i).column];
}

void emulator_ldmatrix(unsigned address, int tiles, bool transposed, int* registers) {
  const int lane = current % warp_size, first = first_of_whole_warp();
  unsigned short row[8] = {};
  if (lane < 8 * tiles) {
    emulator_aligned(*emulator_shared + address, sizeof row);
    memcpy(row, *emulator_shared + address, sizeof row);
  }
  const int turn = offer(row, sizeof row);
  for (int i = 0; i < 2 * tiles; ++i) {
    const Cell cell = loaded_cell(lane, i, transposed);
    memcpy((char*)registers + 2 * i, threads[first + cell.row].offered[turn] + 2 * cell.column, 2);
  }
}

void emulator_copy_async(void* to, const void* from, int bytes, int bytes_read) {
  emulator_aligned(to, bytes);
  if (bytes_read) emulator_aligned(from, bytes);
  Copy copy = {to, bytes, threads[current].commits, {}};
  memcpy(copy.data, from, bytes_read);
  threads[current].copies.push_back(copy);
  memset(to, 0xff, bytes);
}

void emulator_commit() { ++threads[current].commits; }

void emulator_wait(int pending_groups) {
  std::vector<Copy> later;
  for (const Copy& copy : threads[current].copies) {
    if (copy.group < threads[current].commits - pending_groups) memcpy(copy.to, copy.data, copy.bytes);
    else later.push_back(copy);
  }
  threads[current].copies = later;
}

void emulator_aligned(const void* address, int bytes) {
  for (const Array& array : fenced) {
    const long offset = (const char*)address - array.start;
    if (0 <= offset && offset < array.bytes && offset % bytes) emulator_fail("a misaligned vector");
  }
}

int main(int count, char** words) {
  backward = !strcmp(words[1], "backward");
  std::vector<int> files;
  for (int n = 3; n < count; ++n) {
    files.push_back(open(words[n], O_RDWR));
    const long bytes = lseek(files.back(), 0, SEEK_END);
    arguments.push_back(between_fences(bytes));
    if (pread(files.back(), arguments.back(), bytes, 0) != bytes) emulator_fail("cannot read an array");
  }
  for (int n = 0; n < launch_count; ++n) run(launches[atoi(words[2]) * launch_count + n]);
  for (unsigned n = 0; n < files.size(); ++n)
    if (pwrite(files[n], fenced[n].start, fenced[n].bytes, 0) != fenced[n].bytes) emulator_fail("cannot write an array");
}
