/* The root class. It counts live objects, and turns freed ones into zombies that abort on any message. */
#import "object.h"

#include <metal_standin.h>
#include <objc/message.h>
#include <pthread.h>

#import "metal/worker.h"

enum { MAX_CLASSES = 512, QUARANTINE_SIZE = 8192 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    Class kind;
    size_t count;
} liveCounts[MAX_CLASSES];
static struct {
    id object;
    Class kind;
} quarantine[QUARANTINE_SIZE];
static size_t zombieCount;

void standin_fail(const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in: %s\n", reason);
    abort();
}

static void count(Class kind, int change) {
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (liveCounts[i].kind && liveCounts[i].kind != kind)
        i++;
    liveCounts[i].kind = kind;
    liveCounts[i].count += change;
    pthread_mutex_unlock(&lock);
}

size_t metal_standin_live_objects(char *report, size_t capacity) {
    standin_drain_handlers();
    size_t total = 0, used = 0;
    if (report && capacity)
        report[0] = '\0';
    pthread_mutex_lock(&lock);
    for (size_t i = 0; liveCounts[i].kind; i++) {
        total += liveCounts[i].count;
        if (liveCounts[i].count && report && used < capacity)
            used += snprintf(report + used, capacity - used, "%s %zu\n", class_getName(liveCounts[i].kind),
                             liveCounts[i].count);
    }
    pthread_mutex_unlock(&lock);
    return total;
}

static void report_message_to_zombie(id zombie, SEL selector) {
    Class kind = Nil;
    for (size_t i = 0; i < QUARANTINE_SIZE; i++)
        if (quarantine[i].object == zombie)
            kind = quarantine[i].kind;
    standin_fail("-%s was sent to a deallocated %s", sel_getName(selector), class_getName(kind));
}

/* A root class, so that it inherits no method and every message aborts. */
__attribute__((objc_root_class))
@interface StandInZombie {
    Class isa;
}
@end

@implementation StandInZombie
+ (BOOL)resolveInstanceMethod:(SEL)selector {
    return class_addMethod(self, selector, (IMP)(void (*)(void))report_message_to_zombie, "v@:");
}
@end

/* Turns the object into a zombie and puts it in quarantine. Frees the oldest zombie if the quarantine is
 * full. */
static void make_zombie(id object) {
    Class kind = object_setClass(object, objc_getClass("StandInZombie"));
    pthread_mutex_lock(&lock);
    size_t slot = zombieCount++ % QUARANTINE_SIZE;
    id oldest = quarantine[slot].object;
    if (oldest)
        object_setClass(oldest, quarantine[slot].kind);
    quarantine[slot].object = object;
    quarantine[slot].kind = kind;
    pthread_mutex_unlock(&lock);
    if (oldest)
        NSDeallocateObject(oldest);
}

static void send_to_owned_objects(id owner, SEL selector) {
    for (Class kind = object_getClass(owner); kind != [StandInObject class];
         kind = class_getSuperclass(kind)) {
        unsigned ivarCount;
        Ivar *ivars = class_copyIvarList(kind, &ivarCount);
        for (unsigned i = 0; i < ivarCount; i++) {
            const char *type = ivar_getTypeEncoding(ivars[i]);
            id object = type[0] == '@' && type[1] != '?' ? object_getIvar(owner, ivars[i]) : nil;
            if (object)
                ((void (*)(id, SEL))(void (*)(void))objc_msg_lookup(object, selector))(object, selector);
        }
        free(ivars);
    }
}

id standin_alloc(Class kind) {
    count(kind, +1);
    return NSAllocateObject(kind, 0, NULL);
}

@implementation StandInObject

+ (id)allocWithZone:(NSZone *)zone {
    for (Class kind = self; kind != [StandInObject class]; kind = class_getSuperclass(kind))
        if (standin_fails_to_create(class_getName(kind)))
            return nil;
    return standin_alloc(self);
}

- (instancetype)makeImmortal {
    count(object_getClass(self), -1);
    _isImmortal = YES;
    return self;
}

- (instancetype)newClone {
    Class kind = object_getClass(self);
    id clone = standin_alloc(kind);
    memcpy((void *)clone, (void *)self, class_getInstanceSize(kind));
    send_to_owned_objects(clone, @selector(retain));
    return clone;
}

- (id)autorelease {
    REQUIRE([NSAutoreleasePool currentPool], "a %s was autoreleased with no pool in place",
            object_getClassName(self));
    return [super autorelease];
}

- (void)doesNotRecognizeSelector:(SEL)selector {
    standin_fail("-[%s %s] does not exist, or is not modelled", object_getClassName(self),
                 sel_getName(selector));
}

/* GNUstep's NSObject implements these two methods, and would silently archive nothing. */
- (void)encodeWithCoder:(NSCoder *)coder {
    [self doesNotRecognizeSelector:_cmd];
}

- (id)initWithCoder:(NSCoder *)coder {
    [self doesNotRecognizeSelector:_cmd];
    return nil;
}

#pragma clang diagnostic ignored "-Wobjc-missing-super-calls"
- (void)dealloc {
    REQUIRE(!_isImmortal, "a %s was released once too often", object_getClassName(self));
    send_to_owned_objects(self, @selector(release));
    count(object_getClass(self), -1);
    make_zombie(self);
}

@end
