from benchmarks import limits


def test_limits(record_metric):
    record_metric("This machine: read bandwidth", f"{limits.measure_read_bandwidth() / 1e9:.1f} GB/s")
    record_metric("This machine: write bandwidth", f"{limits.measure_write_bandwidth() / 1e9:.1f} GB/s")
    record_metric(
        "This machine: float64 peak in 256-bit vectors", f"{limits.measure_peak_flops() / 1e9:.1f} GFLOP/s"
    )
