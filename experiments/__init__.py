"""Short scripts over the public interface. Each figure in docs/benchmarks.md comes from one."""
