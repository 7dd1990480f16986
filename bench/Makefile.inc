noinst_PROGRAMS += bench/floor
