/* The root class of the stand-in's objects. */
#pragma once

#import <Foundation/Foundation.h>

@interface StandInObject : NSObject
@end
