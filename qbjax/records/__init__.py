"""Reads measured records, from files or from tables in memory, into arrays. `reader.read_record` is the way in.

Titles and rows of settings above the names are passed over. So, with a warning, are units and settings below the names.
A first line of rising small integers is a header if units follow it, or if the samples are written with decimals. One
that may be either is refused, and `--skip-rows 0` makes it a sample.

Cells of text may be parted by commas, semicolons, tabs, bars or blanks, and comments start with `#`, `%` or `//`. A
labelled log may be flat JSON, and may spread a sample over several lines; if it starts in mid-sample, give
`--skip-rows`. A value's unit must not change. In a serial capture, the monitor's stamp is no column, and a first or
last line that is seen to be cut off is left out. The segments of a TDMS channel are joined, so a pause between them
shows only in a channel of times. In a table from Python, a masked or null value is a gap.

The time column is found by its name, by its dates or times of day, or as a counter or an index that moves evenly. A
DataFrame's unnamed index is called `index`.

The column of times is read by these rules:

- If the time restarts, steps back or repeats, qbjax splits the record there, and names the line.
- If the time has a gap (a step over 1.5 times the usual one, and beyond the jitter), qbjax does the same.
- If the time skips one tick at short, regular intervals, qbjax takes it for a rounded clock, with a warning.
- If the time runs backwards throughout, qbjax takes the rows last first, with a warning; if the column may not be the
  time, it only warns.
- If the time stands still for several rows, again and again, qbjax takes it for a clock slower than the sampling, and
  warns that the rows may be copies or other sensors.
- If the time is missing, uneven or out of order, qbjax warns; nothing is resampled.

Experiments that overlap are refused. To find them, each of the 100 longest is looked for in the others.

Marks for thousands are read where the file settles them, as in `1.005,5`. If it does not, `1,005` is refused, and so is
`1.005` beside bare integers or between semicolons, until you give `--decimal`. Channels that have other rates or
starts, by their headers or by time columns of their own, are refused too.

One file is split into experiments, with a warning that names the line, where:

- its time breaks, or the serial monitor's stamps pause;
- a column named `run`, `trial`, `experiment`, `episode` or the like changes;
- a row has none of the chosen values, as a repeated header or a pause does, unless over 2% of the rows start such a
  pause;
- a line is blank or holds only a message, and no time or counter runs on across it.
"""
