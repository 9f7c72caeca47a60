"""The workflows of ``modalcore bench`` and ``modalcore compile``."""

from modalcore.workflows.kernels.benchmarking import BenchmarkResult, JobTiming, run_benchmarks
from modalcore.workflows.kernels.compilation import CompilationResult, compile_kernels

__all__ = ["BenchmarkResult", "CompilationResult", "JobTiming", "compile_kernels", "run_benchmarks"]
