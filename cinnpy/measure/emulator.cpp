// Runs the blocks of a kernel one after another, with each thread as a fiber.
// Usage: emulator forward|backward CASE ARRAY_FILE...
//
// A thread runs until it must wait. Without a barrier, one of the two orders lets a reader go
// before its writer. Every array touches unmapped memory, at its start when going forward and at
// its end when going backward, so that a stray access of even one cell faults.
#include <fcntl.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "emulator.h"

Dim3 threadIdx, blockIdx, blockDim;
unsigned char (*emulator_shared)[];

namespace {

constexpr long FENCE = 1L << 32, STACK = 1 << 17;
enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };
struct Thread { ucontext_t context; State state; char offered[8]; };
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
  memcpy(threads[current].offered, value, bytes);
  wait(AT_SHUFFLE);
  memcpy(value, threads[current ^ lane_mask].offered, bytes);
  wait(AT_SHUFFLE);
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
