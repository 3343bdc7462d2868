// ThreadSanitizer sees the allocations and locks of the system's oneDNN, but not the atomics that
// order them, such as the guard of a static variable. So it reports a race when two threads prepare
// their first convolutions at once. This has it ignore the calls that oneDNN makes, and no others.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libdnnl.so";
}
