// Compiled against the installed declarations as CommonJS, never run.
import { RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { admissionHandler } from 'image-placement/webhook';

export const client = new RegistryClient();
admissionHandler({ registry: client });

// @ts-expect-error This would compile if the declarations had not been found.
startTestRegistry({ images: 1 });
