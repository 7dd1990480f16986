/* The scanner by itself, for other sandboxes. In vmctl's guests it is an applet. */
#include "containment-check/scan.h"

int main(int argc, char **argv)
{
    return containment_check_main(argc, argv);
}
