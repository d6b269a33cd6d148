#pragma once

#include "jagged/models/decoder.h"
#include "jagged/models/encoder.h"
#include "jagged/models/reranker.h"
#include "jagged/models/scheduler.h"
#include "jagged/models/tokenizer.h"
#include "jagged/models/trainer.h"
#include "jagged/models/workers.h"
