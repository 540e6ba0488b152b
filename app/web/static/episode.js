// The episode player. Its plot's cursor follows playback, and a click on the plot seeks.

/** The entry point. `element` persists, and the server replaces its content for each episode. */
export function start(element) {
  element.addEventListener("click", (event) => {
    const video = element.querySelector("video");
    const bounds = event.target.closest("svg")?.getBoundingClientRect();
    if (bounds && video?.duration) video.currentTime = ((event.clientX - bounds.left) / bounds.width) * video.duration;
  });
  renderPlayer(element);
}

function renderPlayer(element) {
  const video = element.querySelector("video");
  if (video) {
    const state = video.error ? "failed" : video.readyState ? "loaded" : "loading";
    if (video.dataset.state !== state) video.dataset.state = state;
    const cursor = element.querySelector("line");
    if (cursor) cursor.style.translate = `${(100 * video.currentTime) / video.duration || 0}%`;
  }
  if (element.isConnected) requestAnimationFrame(() => renderPlayer(element));
}
