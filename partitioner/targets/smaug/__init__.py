"""The SMAUG targets. docs/accelerators.md lists the faults that the export works round."""
