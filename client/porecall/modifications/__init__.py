"""Modified bases, as a stage after basecalling and splitting."""
