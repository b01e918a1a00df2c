"""The cffi binding: the library, native handles, argument conversion and callbacks."""
