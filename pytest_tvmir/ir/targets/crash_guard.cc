// This is linked into each library that goes to an RPC server.
//
// TVM's Python server stops listening for good once a session ends with a status other than 0.
// So a crash leaves the number of its signal in a file, and ends the session with 0. The client
// fetches the file in its next session, and can then tell a crash from a broken connection.
//
// TVMIR_CRASH_NOTES is a list of the paths to write. It is defined above this text.

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

static void NoteAndExit(int signal_number) {
  const char* paths[] = {TVMIR_CRASH_NOTES};
  const char byte = static_cast<char>(signal_number);
  for (unsigned i = 0; i < sizeof paths / sizeof *paths; ++i) {
    int file = open(paths[i], O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file >= 0 && write(file, &byte, 1) == 1) close(file);
  }
  _exit(0);
}

static const int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
static const unsigned kCount = sizeof kSignals / sizeof *kSignals;
static struct sigaction earlier[kCount];

__attribute__((constructor)) static void Install() {
  struct sigaction action = {};
  action.sa_handler = NoteAndExit;
  for (unsigned i = 0; i < kCount; ++i) sigaction(kSignals[i], &action, &earlier[i]);
}

// A server that has one process for all sessions must not keep a handler that is unloaded.
__attribute__((destructor)) static void Remove() {
  for (unsigned i = 0; i < kCount; ++i) sigaction(kSignals[i], &earlier[i], 0);
}
