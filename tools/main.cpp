#include "command.hpp"

int main(int argc, char** argv) { return ranvier::tools::run_command(argc, argv); }
