/* Applets that move single files for core/vm-files.c, in images that may have no 'cat'. Each exits
 * with errno, and prints its text. */
#pragma once

/* PATH OFFSET LENGTH */
int applet_read_file(int argc, char **argv);

/* PATH append|replace MODE */
int applet_write_file(int argc, char **argv);

/* PATH. Each entry is a letter for its type, its size, a space, its name and a NUL. */
int applet_list_files(int argc, char **argv);
