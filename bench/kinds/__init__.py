"""One module for each kind of job, with `measure(job, device, effort)`, which returns its `Result`."""
