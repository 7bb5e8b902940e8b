"""The definitions of the hardware features. docs/features.md is made from them.

A released feature keeps its values. Where one is rougher than its name, its definition says how.
"""

from cinnpy.features.feature import catalog

_ACCESSES = """
global_{0}s_per_work | ratio | Cells of global memory that a thread {0}s, over work. Unrolled code counts the product of the values of each index, which is too many if one fused loop gives several indices
{0}_sectors_per_work | ratio | 32-byte sectors of a warp's global {0}s, over work; cells are counted as in global_{0}s_per_work
{0}_lines_per_work | ratio | 128-byte lines of a warp's global {0}s, over work; cells are counted as in global_{0}s_per_work
{0}_sectors | count | Mean sectors in one global {0} by the first warp
{0}_coalescing | ratio | Mean bytes that a global {0} by the first warp asks for, over the bytes of its sectors
worst_{0}_coalescing | ratio | The least {0}_coalescing among the kernel's {0}s
{0}_width | cells | Mean cells that one aligned vector {0} moves
{0}_thread_run | bytes | Mean stretch of adjacent cells that one thread {0}s
{0}_tile_run | bytes | Mean stretch of adjacent cells in a tile that a block {0}s
shortest_{0}_tile_run | bytes | The shortest stretch of adjacent cells in a tile that a block {0}s
{0}_sector_use | ratio | Mean bytes of a tile that a block {0}s, over the bytes of its sectors
"""
# What each resource's time is of, and the rates that it is estimated by.
_RESOURCES = {
    "compute": ("arithmetic alone", "A GPU works at its peak rate, and a CPU's core does 2 instructions a cycle"),
    "issue": ("issuing all instructions", "A core issues 4 a cycle, which on a GPU are each a warp's"),
    "shared": ("shared memory", "A pass over the banks takes a cycle"),
    "l1": ("the first cache's accesses", "A cycle serves a line or 2 sectors on a GPU, and a store or 2 loads on a CPU"),
    "l2": ("traffic from the outer caches", "A GPU's L2 has 2.5 times main memory's bandwidth; a CPU's core gets 24 bytes a cycle from L2 and 10 from beyond"),
    "memory": ("main memory's traffic", "It moves at the peak bandwidth"),
    "latency": ("waiting on dependent operations", "A GPU's wave takes its waits and 3 cycles an instruction; a CPU's accumulator takes 4 cycles an update"),
}  # fmt: skip
_ROOFLINE = "".join(
    f"{name}_over_bound | ratio | Estimated time of {what}, over bound_seconds. {rates}\n"
    f"{name}_share | ratio | Estimated time of {what}, over the kernel's\n"
    for name, (what, rates) in _RESOURCES.items()
)

FEATURES = catalog(f"""
launch
blocks | count | Blocks of the launch
threads_per_block | count | Threads of a block
warps_per_block | count | Warps of a block, the last one perhaps partial
warp_fill | ratio | Share of the lanes of a block's warps that are threads
scheduler_fill | ratio | Warps of a block, over that number rounded up to four schedulers
vthreads | count | Length of the longest vthread loop
shared_bytes | bytes | Shared buffers of a block, before alignment
local_bytes | bytes | Local buffers of a thread
parallel_tasks | count | Length of the CPU's parallel loop
task_work | count | Work of one iteration of the CPU's parallel loop
core_balance | ratio | Mean blocks or tasks of a core, over those of the busiest

occupancy
operand_registers | count | Shared cells that one update of a thread's whole tile reads
registers | count | Estimated registers of a thread, within the cap that its block's size sets: 24, its local buffers' words, operand_registers, and up to 32 addresses for each copy's straight-line code. With tensor cores: 24, its sums and fragments, and up to 16 for each copy
register_pressure | ratio | Registers wanted, over those available; above 1 they spill. A CPU wants one for each accumulator, those of its widest operand, and one more
accumulator_pressure | ratio | Registers that local buffers alone want, over those available
spills_per_work | ratio | Estimated loads and stores of accumulators that spilled, over work; each moves in and out once around the loops that a compiler would unroll
spills_over_l1 | ratio | Spilled bytes of an SM's active threads, over its L1
spills_over_l2 | ratio | Spilled bytes of the whole device, over its L2
blocks_by_shared | count | Blocks that fit in an SM's shared memory, in units of 256 bytes, up to 64
blocks_by_registers | count | Blocks that fit in an SM's registers, with a thread's rounded up to a multiple of 8
resident_blocks | count | Blocks that fit on an SM by all limits
active_warps | count | Warps on the busiest SM at one time
occupancy | ratio | Active warps, over the most that an SM holds
shared_fill | ratio | Share of an SM's shared memory in use
independent_work | count | Active warps times accumulators of a thread
blocks_per_core | ratio | Blocks over SMs
waves | ratio | Blocks, over those that the device holds at one time
wave_fill | ratio | Waves, over that number rounded up
compiled_registers | count | Registers of a thread by a formula that was fitted to NVRTC's counts, within the same cap as `registers`: 24, 0.85 for each word of its local buffers, 1.5 for each of up to 16 operand_registers, and 0.65 for each of up to 32 copy_cells
fitting_blocks | count | Blocks that fit on an SM by NVIDIA's own rules, with compiled_registers. Unlike resident_blocks, it counts the 1 KB that sm_80 and later reserve for each block, their units of 128 bytes, and the four partitions of the registers
fitting_occupancy | ratio | Warps of fitting_blocks, or of the busiest SM's blocks if those are fewer, over the most that an SM holds
fitting_waves | ratio | Blocks, over fitting_blocks on every SM
last_wave_share | ratio | Blocks that the busiest SM runs in its last wave, over those of its first. Few warps hide little latency
wait_per_instruction | cycles | Estimated waiting, over instructions: 500 cycles for each group of 4 to 16 global loads that overlap, 40 for a barrier, and 2 to 10 for a spill
latency_cover | ratio | Warps of one scheduler that are ready to issue, on average

work
thread_work | count | Work of one GPU thread, iterations that guards turn away included; a division or a math function counts as 8
barriers | count | Barriers that a thread passes
work_per_barrier | ratio | Work over barriers
shuffles_per_work | ratio | Steps of reductions across threads, over work
guarded_share | ratio | Share of the arithmetic's iterations that guards turn away
guards_per_work | ratio | Tests of guards and selects that can fail, each judged alone, over work. A CPU's guarded vector loop adds 4 times its cells times the share turned away
edge_tile_share | ratio | Share of a CPU's unrolled tiles that an edge cuts, which run a guarded copy
edge_cells_per_work | ratio | Estimated cells done one by one, over work: all cells, times the share of vectors that an edge cuts
instructions_per_work | ratio | Estimated instructions, over work: arithmetic, loads, stores, tests, and 2 for a loop's turn; on a GPU also indices, barriers, spills, and 2 for a shuffle
vector_lanes | count | Mean length of a CPU's vector loops
vector_fill | ratio | Mean share of a CPU's vector lanes in use

unroll
unroll_limit | count | The limit on stores in an automatically unrolled nest
straight_steps | count | Mean updates in the straight-line body of the innermost loop
inner_loop_trips | count | Mean length of the innermost loop that is not unrolled
rolled_loops | count | Mean number of loops around the arithmetic that are not unrolled
code_size | count | Stores in the source once loops are unrolled; in vectors on a CPU, and in cells on a GPU
branches_per_work | ratio | Iterations of loops that are not unrolled, over work
unrolled_accumulators | ratio | Share of a thread's accumulators that unrolled loops index
update_distance | count | Updates from one of an accumulator to its next; 1 if they are back to back
accumulator_vectors | count | Vectors that the straight-line body of a CPU's loop writes
updates_in_registers | count | Updates that a CPU's accumulator gets before it is stored

shared
shared_loads_per_work | ratio | Shared cells loaded, repeats in straight-line code apart, over work
ideal_shared_loads_per_work | ratio | Shared cells loaded if each were loaded once between barriers, over work
tile_loads_per_work | ratio | operand_registers over a thread's accumulators
shared_instructions_per_work | ratio | Shared loads, adjacent aligned cells merged, over work
shared_cycles_per_work | ratio | Merged shared loads' passes over the banks, over work
ideal_shared_cycles_per_work | ratio | ideal_shared_loads_per_work, weighted by bank conflicts
eager_shared_instructions_per_work | ratio | Shared loads if the compiler unrolls short loops unasked, over work
eager_shared_cycles_per_work | ratio | Passes over the banks if the compiler unrolls short loops unasked, over work
shared_store_cycles_per_work | ratio | Shared stores' passes over the banks, over work; cells are counted as in global_stores_per_work
shared_load_width | cells | Mean cells that one shared load can move
mean_bank_conflicts | count | Mean distinct words in the fullest bank, in a load by the first warp
most_bank_conflicts | count | The most distinct words in one bank, in a shared load by the first warp
store_bank_conflicts | count | The most distinct words in one bank, in a shared store by the first warp
most_warp_words | count | The most distinct words in one shared load by the first warp, at one cell a thread
fewest_warp_words | count | The fewest distinct words in one shared load by the first warp, at one cell a thread; 1 is a broadcast
most_operands | count | The largest part of operand_registers from one buffer
fewest_operands | count | The smallest part of operand_registers from one buffer

coalescing
{_ACCESSES.format("load")}
{_ACCESSES.format("store")}
loads_per_work | ratio | A CPU's load instructions, over work
stores_per_work | ratio | A CPU's store instructions, over work; a cell that every turn of the innermost loop writes is stored once, unless it spills
gathers_per_work | ratio | Instructions that build vectors lane by lane, 2 for a lane, over work
split_loads_per_work | ratio | Vector loads that may not be aligned, since a row or a tile is no whole number of vectors, over work
task_store_run | bytes | Adjacent output that one parallel task writes; cores fight over short runs
inner_stride | bytes | Mean of the longest step that a load takes in the innermost loop

copies
copy_cells | count | Cells that a thread copies to shared memory between barriers, idle turns included
most_copy_turns | count | The most iterations that one copy to shared memory takes a thread
copy_fill | ratio | Share of the shared copies' lanes that have a cell to move
worst_copy_fill | ratio | The least copy_fill among the copies
most_copy_lanes | count | The longest vector loop of a copy
fewest_copy_lanes | count | The shortest vector loop of a copy
broken_vector_share | ratio | Share of copied cells whose vector loop cannot be one load
rolled_copies | count | Copies whose loop is not unrolled
copy_divisions | count | Mean indices of a copy's tile whose range is not a power of two, as an estimate of its slow divisions
copy_instructions_per_work | ratio | Estimated instructions for the copies, over work: 1 for each cell and test, and 4 or more for each index, which a short copy works out only once
copy_balance | ratio | Cells of the smallest shared tile, over those of the largest
major_copy_cells | count | Cells that a thread moves for the largest shared tile
major_copy_lanes | count | Length of the vector loop that copies the largest shared tile
major_copy_fill | ratio | Share of the largest copy's lanes that have a cell to move
major_copy_broken | flag | 1 if the largest copy's vector loop cannot be one load
major_copy_sectors | count | Sectors in one load of the largest copy, by the first warp
major_copy_tests | count | Guards and selects of the largest copy that can fail, each judged alone
major_copy_straight | count | Cells that the largest copy's straight-line code moves
copies_per_work | ratio | A CPU's loads and stores outside reductions, over work

pipeline
pipeline_depth | count | Slots of the deepest pipeline; 1 without one
async_share | ratio | Share of the bytes that go into shared memory by cp.async
swizzled_share | ratio | Share of the shared loads' cells that lie in swizzled buffers

tensor
mma_instructions | count | mma instructions of all warps of all kernels, those on padding included
mma_per_step | count | mma instructions of a warp between two barriers
tensor_share | ratio | Share of thread_work that tensor cores do
warp_tile_cells | count | Sums that a warp holds
ldmatrix_per_mma | ratio | ldmatrix instructions over mma instructions
ldmatrix_conflicts | count | The most rows of one 8 x 8 tile that fall in the same banks; 1 is no conflict

traffic
shared_traffic | bytes | Moved to and from shared memory by all kernels, if no load were saved by a register
global_traffic | bytes | Moved between the first cache or shared memory and the outer caches; a GPU's store sends whole sectors
memory_traffic | bytes | Estimated to move to and from main memory; on a CPU, each store of the source fetches its own lines
most_rereads | ratio | The most times that blocks together fetch one input
fewest_rereads | ratio | The fewest times that blocks together fetch one input
inner_footprint | bytes | Cache lines that a CPU's innermost loop touches
inner_pages | count | 4 KB pages that a CPU's innermost loop touches, estimated by rows: a row shorter than a page is its share of one, and adjacent whole rows count as one row
task_footprint | bytes | The most cache lines that one store touches in one parallel task
l1_misses_per_work | ratio | Lines fetched into L1, by its capacity, over work
l1_conflicts_per_work | ratio | Lines fetched into L1 where rows a power of two apart crowd its sets, over work
l2_misses_per_work | ratio | Lines fetched into L2, by its capacity, over work
l2_conflicts_per_work | ratio | Lines fetched into L2 where rows a power of two apart crowd its sets, over work
stream_starts_per_work | ratio | Separate rows among the L1 misses, over work

roofline
{_ROOFLINE}
kernels | count | Kernels of the program
slowest_kernel_share | ratio | The slowest kernel's share of the estimated time
estimated_seconds | seconds | A formula's estimate, not a measurement: for each kernel, the root of the sum of its resources' squared times, and a launch. A kernel on tensor cores has [its own](tensor-cores.md#the-formula)
estimate_over_bound | ratio | estimated_seconds over bound_seconds

context
bound_seconds | seconds | The workload at the device's peak rate without tensor cores, or its bandwidth, whichever binds, and one launch: 3 microseconds on a GPU, 1 on a CPU. Each cast counts as an instruction
compute_intensity | ratio | The workload's time at the peak rate, over that at the peak bandwidth
device_balance | flop/byte | The device's peak rate over its bandwidth
warp_size | count | Threads of a warp
l1_capacity | bytes | A core's first cache
""")
