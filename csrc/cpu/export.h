#pragma once

#define WEAVER_EXPORT extern "C" __attribute__((visibility("default")))
