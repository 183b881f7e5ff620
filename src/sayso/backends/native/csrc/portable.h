// The part of a kernel that is written once, and compiled for each instruction set. Its file first defines
//   KERNEL       its name
//   LANES        the floats in a vector register, and REGISTERS, how many of those there are
//   TILE_ROWS    the rows whose sums fill the registers
// and afterwards `multiply_panels` of matmul.h, and `add_products` and `scale_sums` of nibbles.h.
#pragma once
#include "attention.h"
#include "matmul.h"
#include "pack.h"

#define QUOTE(name) #name
#define NAME_OF(macro) QUOTE(macro)

const Kernel KERNEL = {NAME_OF(KERNEL), TILE_QUERIES, prepare_feedback, pack_panel, matmul, rope_and_cache, attention};
