/* Chooses between the headers that have a twin for each processor. The recorder's build reads it too. */
#pragma once

#define AS_TEXT(name) #name
/* `#include OF_PROCESSOR(_go.h)` includes x86_64_go.h or aarch64_go.h. */
#if defined(FOR_AARCH64) || defined(__aarch64__)
#define OF_PROCESSOR(ending) AS_TEXT(aarch64##ending)
#define PROCESSOR_H "aarch64.h"
#else
#define OF_PROCESSOR(ending) AS_TEXT(x86_64##ending)
#define PROCESSOR_H "x86_64.h"
#endif
