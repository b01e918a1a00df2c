/* Makes a copied block retain the objects that it captures, as on a Mac. Debian's blocks runtime does not, so
 * these two functions wrap it. */
#define _GNU_SOURCE
#import "object.h"

#include <Block_private.h>
#include <dlfcn.h>

void _Block_object_assign(void *destination, const void *object, const int flags) {
    if (flags == BLOCK_FIELD_IS_OBJECT)
        *(id *)destination = [(id)object retain];
    else
        ((__typeof__(&_Block_object_assign))dlsym(RTLD_NEXT, __func__))(destination, object, flags);
}

void _Block_object_dispose(const void *object, const int flags) {
    if (flags == BLOCK_FIELD_IS_OBJECT)
        [(id)object release];
    else
        ((__typeof__(&_Block_object_dispose))dlsym(RTLD_NEXT, __func__))(object, flags);
}

/* GNUstep exports an older blocks runtime, whose Block_copy does not copy the blocks that clang makes. */
__attribute__((constructor)) static void check_link_order(void) {
    int captured = 0;
    void (^block)(void) = ^{
        (void)captured;
    };
    void (^copy)(void) = Block_copy(block);
    REQUIRE(copy != block, "libBlocksRuntime must come before libgnustep-base in the link order");
    Block_release(copy);
}
