// bin/octavo. Its code is in liboctavo, which the Python module and C++ programs share with it.

#include "cli/main.h"

int main(int argc, char** argv) { return octavo::run_program(argc, argv); }
