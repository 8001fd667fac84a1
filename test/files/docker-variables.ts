export const VARIABLES = { TAG: '7', APP: 'app', DEF: 'd' };

// An image, what Compose makes of it, and what `docker stack deploy` does, if it takes it. The real tests ask Docker again.
export const VARIABLE_FORMS: [written: string, compose: string, docker: string | undefined][] = [
  ['nginx:${TAG}-alpine', 'nginx:7-alpine', 'nginx:7-alpine'],
  ['nginx:$TAG', 'nginx:7', 'nginx:7'],
  ['nginx:${NO:-1}-alpine', 'nginx:1-alpine', 'nginx:1-alpine'],
  ['nginx:$TAG-alpine', 'nginx:7-alpine', 'nginx:7'],
  ['$APP-worker:1', 'app-worker:1', 'app'],
  ['a:${TAG:-${DEF}}', 'a:7', 'a:7}'],
  ['a:1${TAG:+-dbg}', 'a:1-dbg', undefined],
  ['a:${NO:=1}', 'a:1', undefined],
];
