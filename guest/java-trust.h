/* Java keeps its own store of authorities, and no variable points it at ours. A Java from a recipe,
 * or in a fork, was installed before this VM's authority existed. */
#pragma once

#include "wire/protocol.h"

/* Adds the certificate in the file that the field "java-authority" names to the store of Debian's
 * Java, unless that has been tried. A failure goes to the console and stops nothing. */
void java_trust_update(WireFields fields);
