"""Writes outcomes as BAM, SAM, FASTQ or FASTA, and as a sequencing summary."""

from porecall.writers.header import Header
from porecall.writers.options import OutputOptions
from porecall.writers.output import Output, open_output

__all__ = ["Header", "Output", "OutputOptions", "open_output"]
