// Draws each cloud of principal components. Dragging, or the arrow keys, rotate a study's canvases together.
for (const container of document.querySelectorAll(".clouds > div")) {
  const { points, classCentres, colourings, axes } = JSON.parse(container.querySelector("script").textContent);
  const canvases = [...container.querySelectorAll("canvas")];
  let yaw = 0.6;
  let pitch = 0.45;

  const project = ([x, y, z]) => {
    const depth = x * Math.sin(yaw) + y * Math.cos(yaw);
    const right = x * Math.cos(yaw) - y * Math.sin(yaw);
    return [right, -z * Math.cos(pitch) - depth * Math.sin(pitch), depth * Math.cos(pitch) - z * Math.sin(pitch)];
  };

  const draw = () => {
    const projected = points.map(project);
    const backToFront = [...projected.keys()].sort((a, b) => projected[b][2] - projected[a][2]);
    canvases.forEach((canvas, number) => {
      const size = canvas.clientWidth;
      const context = canvas.getContext("2d");
      const radiusPx = 0.42 * size;
      const { palette, shades } = colourings[number];
      const markerPx = points.length > 2000 ? 2.5 : 4;
      canvas.width = canvas.height = size * devicePixelRatio;
      context.scale(devicePixelRatio, devicePixelRatio);
      context.translate(size / 2, size / 2);
      for (const index of backToFront) {
        context.fillStyle = palette[shades[index]];
        const [x, y] = projected[index];
        context.fillRect(x * radiusPx - markerPx / 2, y * radiusPx - markerPx / 2, markerPx, markerPx);
      }
      Object.assign(context, { strokeStyle: "#8c959f", fillStyle: "#1c2128" });
      Object.assign(context, { font: "12px sans-serif", textAlign: "center" });
      axes.forEach((name, axis) => {
        const [x, y] = project([0, 1, 2].map((other) => (other === axis ? radiusPx : 0)));
        context.beginPath();
        context.moveTo(0, 0);
        context.lineTo(x, y);
        context.stroke();
        context.fillText(name, 1.07 * x, 1.07 * y + 4);
      });
      // The first canvas is coloured by identity. Colours alone cannot separate many classes.
      if (number === 0) {
        classCentres.map(project).forEach(([x, y], index) => context.fillText(index + 1, x * radiusPx, y * radiusPx - 4));
      }
    });
  };

  const rotate = (right, down) => {
    yaw += right;
    pitch = Math.max(-Math.PI / 2, Math.min(pitch + down, Math.PI / 2));
    draw();
  };
  const keys = { ArrowLeft: [-0.15, 0], ArrowRight: [0.15, 0], ArrowUp: [0, -0.15], ArrowDown: [0, 0.15] };
  for (const canvas of canvases) {
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => event.buttons && rotate(event.movementX / 100, event.movementY / 100);
    canvas.onkeydown = (event) => {
      if (!keys[event.key]) return;
      event.preventDefault();
      rotate(...keys[event.key]);
    };
  }
  new ResizeObserver(draw).observe(container);
}
