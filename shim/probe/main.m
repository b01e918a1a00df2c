// The probe's entry point. `mpsnn_probe EXPERIMENT DEVICE` runs one experiment on the named device. Without
// arguments, the probe lists its experiments.
#import "probe.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

enum { ExitUsage = 2, ExitRaised = 3 };

typedef struct Experiment {
    const char *name;
    void (*body)(void);
    struct Experiment *next;
} Experiment;

static Experiment *experiments;
id<MTLDevice> device;
id<MTLCommandQueue> queue;

void addExperiment(const char *name, void (*body)(void)) {
    Experiment *added = malloc(sizeof *added);
    *added = (Experiment){name, body, experiments};
    experiments = added;
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("pympsnn> ", stdout);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout); // the next message may abort
}

static id<MTLDevice> deviceNamed(const char *name) {
    id<MTLDevice> preferred = [MTLCreateSystemDefaultDevice() autorelease];
    if (preferred && !strcmp(preferred.name.UTF8String, name))
        return preferred;
    for (id<MTLDevice> other in [MTLCopyAllDevices() autorelease])
        if (!strcmp(other.name.UTF8String, name))
            return other;
    return nil;
}

static int perform(const Experiment *experiment, const char *deviceName) {
    @autoreleasepool {
        if (!(device = deviceNamed(deviceName))) {
            fprintf(stderr, "there is no device named '%s'\n", deviceName);
            return ExitUsage;
        }
        queue = [[device newCommandQueue] autorelease];
        @try {
            experiment->body();
        } @catch (NSException *exception) {
            fprintf(stderr, "raised %s: %s\n", exception.name.UTF8String, exception.reason.UTF8String);
            _Exit(ExitRaised); // releasing unfinished objects could abort and hide the exception
        }
    }
    return 0;
}

int main(int count, char **arguments) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); // many experiments are meant to abort
    for (const Experiment *each = experiments; each; each = each->next)
        if (count == 1)
            puts(each->name);
        else if (count == 3 && !strcmp(each->name, arguments[1]))
            return perform(each, arguments[2]);
    if (count == 1)
        return 0;
    fputs("usage: mpsnn_probe EXPERIMENT DEVICE; without arguments it lists the experiments\n", stderr);
    return ExitUsage;
}
