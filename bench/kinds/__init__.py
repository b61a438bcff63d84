"""One module for each kind of job, with `measure(job, options)`, which returns its row."""
