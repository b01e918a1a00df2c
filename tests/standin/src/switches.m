#import <Metal/Metal.h>

NSString *const MTLCommandBufferErrorDomain = @"MTLCommandBufferErrorDomain";
