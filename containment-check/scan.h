/* The scanner. It reads a plan on standard input, a probe a line:
 *
 *     open|closed KIND ARGUMENT...
 *
 * Words are separated by spaces, and may hold %XX escapes. An "open" probe is a control, which must
 * get through. For each probe it prints "LINE-NUMBER OUTCOME DETAIL", where the outcome is reached,
 * refused, silent or error. It exits with 1 if a closed target was reached; else with 2 if there is
 * no control, a control failed or a probe could not be tried; else with 0. */
#pragma once

int containment_check_main(int argc, char **argv);
