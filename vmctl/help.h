#pragma once

#include "vmctl/verb.h"

void help_print_all(void);
void help_print_verb(const Verb *verb);
