/** @file
 * Graphs for any C99 or C++ program that queues its work on a CUDA stream. Link -lstepgraph-c.
 *
 * A key's first step runs as it is, and its second is recorded. Most later ones launch that graph
 * and skip the body, so its host code does not run and its arguments are frozen. Some record the
 * body again, at growing intervals, and fail with STEPGRAPH_STALE_GRAPH if it has changed.
 *
 * One thread at a time may use a cache. A null one makes every step fail, and crashes nothing. */
#ifndef STEPGRAPH_C_API_H
#define STEPGRAPH_C_API_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <stddef.h>
#include <stdint.h>

/** This header's version: 10000 * major + 100 * minor + patch. */
#define STEPGRAPH_VERSION_NUMBER 200

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st; /* What a cudaStream_t points to. */

/** The graphs and the ledger of one step. No function throws or exits. Those that return no status
 * leave their failure to stepgraph_end.
 *
 * @code
 * stepgraph_cache* graphs = stepgraph_create("train", native, STEPGRAPH_GRAPH);
 * for (int i = 0; i < 1000; ++i) {
 *   if (stepgraph_begin(graphs, 128)) Scale<<<4, 250, 0, native>>>(w, 0.5F);
 *   if (stepgraph_end(graphs)) break;
 * }
 * stepgraph_destroy(graphs);
 * @endcode */
typedef struct stepgraph_cache stepgraph_cache;

/** The flags of stepgraph_create: one mode, to which STEPGRAPH_PAGEABLE_COPIES may be added. */
enum {
  STEPGRAPH_GRAPH = 0, /**< Each key gets a graph, which is then replayed. */
  STEPGRAPH_EAGER = 1, /**< Every step runs as it is, and is only timed. */
  /** Every step runs the body and patches its graph: arguments, addresses and grids may change. */
  STEPGRAPH_UPDATE = 2,
  /** Lets the body copy to and from host memory that is not pinned. It must outlive the cache, and
   * not lie on the stack. stepgraph_end then waits for each step that copies it. */
  STEPGRAPH_PAGEABLE_COPIES = 0x100
};

/** How a call ended. stepgraph_error has the cause and the remedy.
 *
 * @code
 * if (stepgraph_end(c_cache) != STEPGRAPH_OK) fprintf(stderr, "%s\n", stepgraph_error(c_cache));
 * @endcode */
typedef enum stepgraph_status {
  STEPGRAPH_OK = 0,               /**< No error. */
  STEPGRAPH_INVALID_ARGUMENT = 1, /**< Wrong use of the API. */
  STEPGRAPH_UNAVAILABLE = 2,      /**< There is no GPU, or no driver. */
  STEPGRAPH_OUT_OF_MEMORY = 3,    /**< The GPU or the host has too little. */
  STEPGRAPH_CAPTURE_FAILED = 4,   /**< The body cannot be recorded. None of its work ran. */
  STEPGRAPH_STALE_GRAPH = 5,      /**< A replay would differ from the body. None of its work ran. */
  STEPGRAPH_DEVICE_ERROR = 6,     /**< A CUDA call or launch failed. The GPU is still usable. */
  STEPGRAPH_DEVICE_LOST = 7,      /**< A kernel faulted. Only a new process can use the GPU. */
  STEPGRAPH_IO_ERROR = 8          /**< A report could not be written. */
} stepgraph_status;

/** The version of the library in use, in the form of STEPGRAPH_VERSION_NUMBER. */
int stepgraph_version(void);

/** A cache of graphs on a stream of the current device, which must outlive its steps. The name
 * labels its log and reports. If it cannot be made, it is returned all the same, and stepgraph_end
 * says why. The legacy default stream cannot be recorded; with `--default-stream per-thread`, null
 * can. */
#define stepgraph_create(name, stream, flags) \
  stepgraph_create_for(name, stream, flags, STEPGRAPH_NULL_STREAM_IS_PER_THREAD)

/** Waits for the cache's steps, and writes the reports that STEPGRAPH_REPORT asks for. */
void stepgraph_destroy(stepgraph_cache* cache);

/** Begins a step, and returns whether you must run the body now. It must queue all of its work on
 * the cache's stream, and neither wait for the GPU nor allocate. Each key, such as a batch size,
 * has its own graph. This blocks while four steps are unfinished. On an error it returns 0.
 *
 * The key must be an integer. A real number would lose its fraction, so it does not compile.
 *
 * It is a macro so that it can name your cudaGetLastError, as nvcc gives a program its own copy of
 * the CUDA runtime, whose errors no other copy sees. So include a header of CUDA's. */
#define stepgraph_begin(cache, key) \
  stepgraph_begin_for(cache, (key) | 0, (void (*)(void))cudaGetLastError)

/** Ends the step, on the thread that began it, whether or not the body ran. Returns the first error
 * since the previous step's end. The cache can be used again after one. */
stepgraph_status stepgraph_end(stepgraph_cache* cache);

/** The cause and the remedy of the cache's latest error, or "". Valid until its next error. */
const char* stepgraph_error(stepgraph_cache* cache);

/** Call it between steps, for data that changes from one to the next. It queues a copy of the
 * bytes, which you may then change, and returns their place on the device, which stays the same for
 * a name: pass that to the kernel. A name's first call fixes the most bytes that it can hold, and
 * only does that if `host` is null. On an error it returns null, and the next step fails without
 * running. */
const void* stepgraph_input(stepgraph_cache* cache, const char* name, const void* host,
                            size_t bytes);

/** As stepgraph_input, for one number. */
const float* stepgraph_scalar(stepgraph_cache* cache, const char* name, float value);

/** Drops every graph, and forgets which keys have failed. Call it when you replace a buffer. */
stepgraph_status stepgraph_invalidate(stepgraph_cache* cache);

/** Waits for all steps, and writes where their time went. The path ends in .txt, .json, .html or
 * .trace; or it is "-", which prints the table to standard error. */
stepgraph_status stepgraph_report(stepgraph_cache* cache, const char* path);

/** What stepgraph_create calls, for languages that cannot use its macro. */
stepgraph_cache* stepgraph_create_for(const char* name, struct CUstream_st* stream, unsigned flags,
                                      int null_stream_is_per_thread);

/** What stepgraph_begin calls. Pass null for `last_error` if you do not use the CUDA runtime. */
int stepgraph_begin_for(stepgraph_cache* cache, int64_t key, void (*last_error)(void));

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define STEPGRAPH_NULL_STREAM_IS_PER_THREAD 1
#else
/** Whether the calling file was built with `--default-stream per-thread`. */
#define STEPGRAPH_NULL_STREAM_IS_PER_THREAD 0
#endif

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
